//! Other people's servers: a mock of the vendors' APIs, llama.cpp in each protocol, TLS, and a keyring.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::everyday::{Llama, peers};
use crate::support::protocols::*;
use crate::support::*;

struct Peer(Child);

impl Peer {
    /// `command` gets a free port, on which it is to listen.
    fn start(command: impl FnOnce(&str) -> Command) -> (Self, u16) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let peer =
            Self(command(&address.port().to_string()).stdout(Stdio::null()).spawn().expect("run .ci/peers first"));
        eventually("the peer", || TcpStream::connect(address).is_ok());
        (peer, address.port())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn point_at(world: &World, url: &str, more: &str) {
    let settings =
        format!("model = 'peer/small'\nlearning.when = 'off'\n[providers.peer]\nbase_url = '{url}/v1'\n{more}");
    std::fs::write(world.state("config.toml"), settings).unwrap();
}

#[test]
#[ignore = "needs .ci/peers"]
fn aimock_calls_tools_in_every_protocol_of_one_conversation() {
    let world = World::new();
    let calls = ["한", "two"]
        .map(|text| json!({ "name": "code_run", "arguments": { "script": format!("echo {text} >> out") } }));
    let fixtures = json!([
        { "match": { "hasToolResult": true }, "response": { "content": "Both are written.", "reasoning": "They ran." } },
        { "match": { "userMessage": "the task" }, "response": { "toolCalls": calls, "reasoning": "Two calls." } },
    ]);
    world.write("../fixtures.json", json!({ "fixtures": fixtures }).to_string());
    let (_aimock, port) = Peer::start(|port| {
        let mut command = world.program(peers().join("aimock/node_modules/.bin/llmock"));
        command.env("PATH", std::env::var_os("PATH").unwrap()).args([
            "--strict",
            "-c",
            "3",
            "-f",
            "../fixtures.json",
            "-p",
            port,
        ]);
        command
    });
    for (index, protocol) in PROTOCOLS.iter().chain(&PROTOCOLS[..2]).enumerate() {
        point_at(&world, &format!("http://127.0.0.1:{port}"), &format!("protocol = '{protocol}'"));
        let run = world.task(&["--continue"][..index.min(1)], []);
        assert_eq!(run.result()["answer"], "Both are written.", "{protocol}: {}", run.stdout);
        assert_eq!(world.read("out"), Some("한\ntwo\n".repeat(index + 1)));
        assert_has!(run.texts("reasoning").concat(), "They ran.");
    }
}

#[test]
#[ignore = "needs .ci/peers"]
fn llama_cpp_counts_lines_in_every_protocol_and_finds_the_prefix_cached() {
    let llama = Llama::start();
    for protocol in PROTOCOLS {
        let world = World::new();
        world.write("notes.txt", "a\n".repeat(37));
        point_at(&world, &llama.url, &format!("protocol = '{protocol}'"));
        let first = world.prentice(&["run", "--json", "How many lines does notes.txt have?"]).result();
        assert!(first["steps"] == 1 && first["answer"].as_str().unwrap().contains("37"), "{protocol}: {first}");
        assert_eq!(world.prentice(&["run", "--continue", "Thanks!"]).code, 0);
        let last = &world.json(&["prompt"])["last"];
        let [input, cached] = ["input", "cached"].map(|count| last[count].as_u64().unwrap());
        assert!(cached > 1000 && input - cached < 150, "{protocol}: {last}");
    }
}

#[test]
#[ignore = "needs .ci/peers"]
fn a_private_certificate_authority_is_trusted_once_it_is_named() {
    let world = World::new();
    world.shell(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=ca -keyout ca.key -out ~/.prentice/ca.pem
         $new -subj /CN=peer -keyout key.pem -out cert.pem -CA ~/.prentice/ca.pem -CAkey ca.key \
           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let (_socat, port) = Peer::start(|port| {
        let mut command = world.program("socat");
        command.arg(format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0"));
        command.arg(world.server.url.replace("http://", "TCP:")).stderr(Stdio::null());
        command
    });
    let url = format!("https://127.0.0.1:{port}");
    point_at(&world, &url, "");
    assert_has!(world.task(&[], []).reason(), "certificate", "set ca_file");
    assert_eq!(Run::of(world.command(&["run", "hi"]).env("SSL_CERT_FILE", world.state("ca.pem"))).code, 0);
    point_at(&world, &url, "ca_file = 'ca.pem'");
    assert_eq!(world.task(&[], []).code, 0);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs .ci/peers"]
fn a_secret_lives_in_the_keyring_where_there_is_one() {
    let world = World::new();
    world.server.script([bash("echo $MINE | tee out")]);
    let session = r#"echo -n pass | gnome-keyring-daemon --unlock --components=secrets >/dev/null
        echo made-up-value | "$0" secrets set MINE
        "$0" run --json --allow secret:MINE task
        env -u DBUS_SESSION_BUS_ADDRESS "$0" run task 2>&1
        ! grep -r made-up-value ~
        "$0" secrets remove MINE"#;
    let run =
        Run::of(world.program("dbus-run-session").args(["--", "bash", "-ec", session]).arg(world.machine.binary()));
    assert_has!(
        run.stdout,
        "Stored MINE in the system keyring",
        "[secret:MINE]",
        "The keyring does not give MINE",
        "Removed MINE"
    );
    assert!(!run.stdout.contains("made-up-value") && world.read("out").unwrap() == "made-up-value\n");
}
