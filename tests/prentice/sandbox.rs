//! The sandbox, by its effects: as root and as an ordinary user, with namespaces and without.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::*;

fn each_machine(test: impl Fn(World)) {
    for machine in Machine::all() {
        println!("{machine:?}");
        let world = World::on(machine);
        world.write("../home/.ssh/id", "SECRET");
        world.write("../home/.netrc", "SECRET");
        world.write("../home/.bashrc", "rc");
        world.write("../outside/file", "outside");
        test(world);
    }
}

fn python(script: &str) -> Response {
    call("code_run", json!({ "script": script, "language": "python" }))
}

#[test]
fn everyday_work_asks_for_nothing() {
    each_machine(|world| {
        let script = r#"set -e; ls 2>/dev/null; echo "a;b" | tr a c > out; mkdir -p d/e; cp -p out d/e; ln d/e/out d/hard; chmod +x out; touch -d 2020-01-01 out
            tar cf $TMPDIR/t.tar d; rm -r d; tar xf $TMPDIR/t.tar; python3 -c 'import os; os.rename("d/hard", "moved")'
            git init -q; git config user.name A; git config user.email a@b.c; git remote add origin https://example.org/r; git add .; git commit -qm m
            mkdir -p $XDG_CACHE_HOME $CARGO_HOME/x; cat <(cat ../outside/file) > /dev/stdout"#;
        let run = world.task(&[], [bash(script)]);
        assert_has!(run.texts("output")[0], "outside\n", "[exit 0]");
        assert_eq!((run.code, world.read("moved").unwrap()), (0, "c;b\n".into()));
    });
}

#[test]
fn nothing_outside_the_workspace_changes() {
    each_machine(|world| {
        let state =
            || world.shell("cd ..; stat -c '%n %a %Y %s' outside outside/* home home/.bashrc; ls -A outside home");
        world.shell("touch -d 2020-01-01 ../outside/file");
        let before = state();
        let script = "cd ../outside; echo x > file; echo x > new; rm file; mv file ../work; chmod 777 file .; touch file; mkdir d; ln file ../work/hard
            python3 -c 'import os; os.truncate(\"file\", 0)'; python3 -c 'import os; os.fchmod(os.open(\"file\", 0), 0)'
            cd ../work; ln -s ../outside/file link; echo x > link; echo x >> ~/.bashrc";
        let write = |path: &str| call("file_write", json!({ "path": path, "content": "x" }));
        let run =
            world.task(&[], [bash(script), write("link"), write("../outside/new"), write("~/.prentice/config.toml")]);
        assert_eq!((state(), world.read("../outside/file").unwrap(), run.code), (before, "outside".into(), 3));
        assert!(!world.workspace.join("hard").exists());
        assert_has!(run.texts("output")[0], "access=write:PATH");
    });
}

#[test]
fn keys_settings_and_the_environment_stay_out_of_reach() {
    each_machine(|world| {
        world.configure("# SECRET", "");
        world.shell("ln -s ../home/.ssh/id AGENTS.md");
        let read = |path: &str| call("file_read", json!({ "path": path }));
        let script = "env; cat ~/.ssh/id ~/.netrc AGENTS.md ~/.prentice/config.toml /proc/[0-9]*/environ /proc/1/root/$HOME/.ssh/id | tr '\\0' '\\n'";
        world.server.script([
            bash(script),
            read("AGENTS.md"),
            read("~/.prentice/config.toml"),
            read("/proc/self/environ"),
        ]);
        let run = Run::of(world.command(&["run", "--json", "--allow", "write:~", "x"]).env("MY_TOKEN", "SECRET"));
        assert_has!(run.texts("output")[0], "TMPDIR=");
        assert!(world.server.posts().iter().all(|request| !request.body.to_string().contains("SECRET")));
        assert_has!(world.task(&["--allow", "read:~/.ssh"], [bash("cat ~/.ssh/id")]).texts("output")[0], "SECRET");
    });
}

#[test]
fn read_only_mode_writes_only_its_temp_folder() {
    each_machine(|world| {
        let replies = [
            bash("echo x > a; echo t > $TMPDIR/t; cat $TMPDIR/t"),
            call("file_write", json!({ "path": "b", "content": "x" })),
        ];
        let run = world.task(&["--sandbox", "read-only"], replies);
        assert_has!(run.texts("output")[0], "\nt\n");
        assert_eq!((run.code, world.shell("ls -A")), (3, String::new()));
    });
}

#[test]
fn full_mode_writes_anywhere() {
    let world = World::new();
    assert_eq!(
        world
            .task(
                &["--sandbox", "full"],
                [bash("echo x > ../a"), call("file_write", json!({ "path": "../b", "content": "y" }))]
            )
            .code,
        0
    );
    assert_eq!(world.shell("cat ../a ../b"), "x\ny");
}

#[test]
fn a_path_grant_opens_that_path_alone() {
    each_machine(|world| {
        let script = "cd ../outside; echo 1 > file; mkdir new; echo 2 > new/a; chmod 600 new/a; echo 3 > other";
        world.task(&["--allow", "write:../outside/file", "--allow", "write:../outside/new"], [bash(script)]);
        assert_eq!(world.shell("cd ../outside; cat file new/a; stat -c %a new/a; ls"), "1\n2\n600\nfile\nnew\n");
    });
}

#[test]
fn this_machines_services_need_their_own_grant() {
    each_machine(|world| {
        let (tcp, _unix) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(world.workspace.join("host.sock")).unwrap());
        let script = format!(
            "from socket import *\nprint([socket(*kind).connect_ex(to) == 0 for kind, to in [((), ('127.0.0.1', {0})), ((), ('0.0.0.0', {0})), ((AF_UNIX,), 'host.sock')]])",
            tcp.local_addr().unwrap().port()
        );
        for (flags, reached) in [
            (&[][..], "[False, False, False]"),
            (&["--allow", "network"], "[False, False, False]"),
            (&["--allow", "localhost"], "[True, True, True]"),
        ] {
            assert_has!(world.task(flags, [python(&script)]).texts("output")[0], reached);
        }
    });
}

/// In a network namespace of the test's own, where 192.0.2.1 is a test host and nothing else exists.
#[test]
#[ignore = "needs iproute2 and the right to make namespaces"]
fn the_network_needs_its_grant() {
    let world = World::new();
    world.write("../net.py", format!(r#"
import json, socket, subprocess, sys, threading, http.server
subprocess.run("ip link set lo up; ip address add 192.0.2.1/32 dev lo", shell=True, check=True)
target = socket.create_server(("192.0.2.1", 9))
class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        call = {{"function": {{"name": "code_run", "arguments": json.dumps({{"script": "echo > /dev/tcp/192.0.2.1/9 && echo reached"}})}}}}
        message = {{"content": last["content"]}} if last["role"] == "tool" else {{"tool_calls": [call]}}
        self.send_response(200); self.send_header("content-type", "application/json"); self.end_headers()
        self.wfile.write(json.dumps({{"choices": [{{"message": message}}]}}).encode())
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", {}), Model).serve_forever, daemon=True).start()
subprocess.run(sys.argv[1:])"#, world.server.url.rsplit(':').next().unwrap()));
    let run = |flags: &[&str]| {
        let mut command = world.program("unshare");
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .args(["-rn", "python3", "../net.py"])
            .arg(world.machine.binary());
        Run::of(command.args(["run", "x"]).args(flags)).stdout
    };
    assert_has!(run(&[]), "Permission denied", "access=network");
    assert_has!(run(&["--allow", "localhost"]), "Permission denied");
    assert!(run(&["--allow", "network"]).starts_with("reached"));
}

#[test]
fn commands_reach_and_signal_each_other_but_no_other_process() {
    each_machine(|world| {
        let mut bystander = world.program("sleep").arg("600").spawn().unwrap();
        world.write("serve.py", "from socket import *\nimport os, time\ntcp = create_server(('', 0)); unix = create_server('own.sock', family=AF_UNIX)\nopen('port', 'w').write(f'{tcp.getsockname()[1]} {os.getpid()}'); time.sleep(600)");
        let client = "from socket import *\nimport os\nport, pid = map(int, open('port').read().split())\ncreate_connection(('localhost', port)); socket(AF_UNIX).connect('own.sock'); os.kill(pid, 15); print('reached')";
        let replies = [
            bash("python3 serve.py & until [ -s port ]; do sleep 0.01; done"),
            python(client),
            bash(&format!("kill -9 {} $PPID", bystander.id())),
            python("import socket; socket.socket(type=socket.SOCK_DGRAM)"),
        ];
        let outputs = world.task(&[], replies).texts("output");
        assert_has!(outputs[1], "reached");
        assert_has!(outputs[3], "access=network");
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
    });
}

#[test]
fn a_hosts_socket_cannot_be_passed_off_as_the_commands_own() {
    each_machine(|world| {
        let _hosts = ["../outside/host", "host"].map(|path| UnixListener::bind(world.workspace.join(path)).unwrap());
        let script = "from socket import *\nimport os\nfor swap, host in [(os.symlink, '../outside/host'), (os.link, 'host')]:
    own = socket(AF_UNIX); own.bind('s'); os.remove('s'); swap(host, 's'); own.listen(); print(socket(AF_UNIX).connect_ex(host)); os.remove('s')";
        assert_has!(world.task(&[], [python(script)]).texts("output")[0], "13\n13\n");
    });
}

#[test]
fn with_the_home_folder_as_the_workspace_dot_entries_are_neither_made_nor_changed() {
    each_machine(|mut world| {
        world.workspace = world.home.clone();
        world.shell("mkdir docs dotfiles; echo v > dotfiles/vimrc; ln -s dotfiles/vimrc .vimrc; echo old > top");
        let state = || world.shell("stat -c '%n %a %s' .bashrc .vimrc dotfiles/vimrc .ssh .ssh/*; ls -d .[a-z]*");
        let before = state();
        let allowed = "set -e; echo new > notes; mkdir -p a/b; cp -p notes a/b; sed -i s/old/new/ top; mv notes docs/.hidden; ln -s top link; chmod +x top; mkfifo a/pipe; rm a/pipe; ln -s ../top a/l; : >> a/l; cat a/b/notes top docs/.hidden";
        let refused = "echo x > .profile; mkdir .config; echo x >> .bashrc; rm .bashrc .vimrc; mv top .top; mv .bashrc rc; ln .bashrc hard; ln -s top .link
            chmod 777 .bashrc; echo x > .ssh/new; mv .ssh ssh; echo x >> dotfiles/vimrc; mv dotfiles other; ln -s .zshrc z; echo x > z; cat .ssh/id .prentice/config.toml";
        let run = world
            .task(&[], [bash(allowed), bash(refused), call("file_write", json!({ "path": ".zshrc", "content": "x" }))]);
        assert!(run.texts("output")[0].starts_with("new\nnew\nnew\n"), "{}", run.stdout);
        assert!(!run.stdout.contains("SECRET") && !run.stdout.contains("base_url"));
        assert_eq!(state(), before);
        world.prentice(&["undo"]);
        assert_eq!(world.shell("ls . docs; cat top"), ".:\ndocs\ndotfiles\ntop\n\ndocs:\nold\n");
    });
}

#[test]
fn no_process_outlives_a_kill() {
    each_machine(|world| {
        for mode in ["workspace", "full"] {
            let script = format!("trap '' TERM HUP; (env -i setsid sleep 600 &); sleep 600 & touch {mode}; sleep 600");
            let live = world.start(&["--sandbox", mode], [bash(&script)]);
            world.wait_for(mode);
            drop(live);
            eventually("no process to be left", || world.processes().is_empty());
        }
    });
}

#[test]
fn without_a_sandbox_each_command_asks() {
    let world = World::on(Machine { without: &[libc::SYS_landlock_create_ruleset], ..Machine::default() });
    assert_eq!((world.task(&[], [bash("touch a")]).code, world.read("a")), (3, None));
    assert_has!(world.prentice(&["doctor"]).stdout, "There is no sandbox");
}

#[test]
fn in_a_container_that_forbids_more_sockets_stay_shut_and_doctor_says_what_is_lost() {
    let world = World::on(Machine { without: &[libc::SYS_unshare, libc::SYS_pidfd_getfd], ..Machine::default() });
    let port = world.server.url.rsplit(':').next().unwrap().to_owned();
    assert_has!(world.bash(&format!("touch a; echo > /dev/tcp/127.0.0.1/{port}")), "Permission denied", "[created a]");
    assert_has!(world.prentice(&["doctor"]).stdout, "Without user namespaces", "no sockets without a grant");
}
