//! Finding a provider, reaching it, and going on without it.

use serde_json::json;

use crate::support::protocols::*;
use crate::support::*;

fn models(world: &World) -> String {
    Vec::from_iter(world.server.posts().iter().map(|post| post.body["model"].as_str().unwrap().to_owned())).join(" ")
}

#[test]
fn the_usual_variables_are_all_that_is_needed() {
    for (key, address, protocol, path, header) in [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "anthropic", "/v1/messages", "x-api-key: made-up-1"),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "responses", "/openai/v1/responses", "api-key: made-up-1"),
        ("KIMI_API_KEY", "KIMI_BASE_URL", "chat", "/v1/chat/completions", "authorization: bearer made-up-1"),
    ] {
        let world = World::new();
        let hosted = ["anthropic", "azure", "kimi"].map(|name| format!("providers.{name}.local = false\n"));
        std::fs::write(world.state("config.toml"), hosted.concat()).unwrap();
        world.server.script([say_in(protocol, "hello")]);
        let run =
            Run::of(world.command(&["run", "--json", "hi"]).env(key, "made-up-1").env(address, &world.server.url));
        assert!(run.result()["usage"]["cost"].as_f64().unwrap() > 0.0, "{}", run.stdout);
        let post = &world.server.posts()[0];
        assert_eq!((&*post.path, post.headers.matches("made-up-1").count()), (path, 1));
        assert_has!(post.headers, header);
    }
}

#[test]
fn a_hosted_providers_window_and_price_are_asked_for_once_a_day_and_can_be_overridden() {
    let world = World::new();
    world.configure("", "local = false");
    world.server.handle(|request| match &*request.path {
        "/v1/models" => status(200, json!({ "data": [{ "id": "solver", "context_length": 64000, "pricing": { "prompt": "0.000002", "completion": "0.00001" } }] })),
        "/v1/chat/completions" => costing(1000, 0, 100),
        _ => error(404, "not found"),
    });
    let cost = || world.prentice(&["run", "--json", "hi"]).result()["usage"]["cost"].as_f64().unwrap();
    assert!((cost() - 0.003).abs() + (cost() - 0.003).abs() < 1e-9);
    assert_eq!(world.server.log().iter().filter(|request| request.path == "/v1/models").count(), 1);
    assert_has!(world.prentice(&["models", "mock"]).stdout, "mock/solver", "64.0k tokens", "$2.00 in, $10.00 out");
    world.configure(
        "models.'mock/solver' = { price = { input = 1, output = 0 }, effort = 'low', body.seed = 7 }",
        "local = false",
    );
    assert!((cost() - 0.001).abs() < 1e-9);
    assert_has!(world.server.posts().pop().unwrap().body, r#""reasoning_effort":"low""#, r#""seed":7"#);
}

#[test]
fn each_failure_says_what_to_do() {
    let world = World::new();
    let quota = status(429, json!({ "error": { "message": "No more", "code": "insufficient_quota" } }));
    for (reply, advice) in [
        (error(400, "API key not valid"), "prentice setup"),
        (error(404, "No such model"), "prentice models mock"),
        (quota, "Add credit"),
    ] {
        assert_has!(world.task(&[], [reply]).reason(), advice);
        assert_eq!(world.server.posts().len(), 1);
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    world.configure(&format!("providers.gone.base_url = 'http://{closed}'"), "");
    assert_has!(world.task(&["--model", "gone/a"], []).reason(), "Cannot reach gone", "Start the server");
}

#[test]
fn a_proxy_carries_the_request_and_a_redirect_does_not_carry_the_key() {
    let (world, proxy) = (World::new(), Server::start());
    proxy.script([say("by proxy")]);
    // Loopback is never proxied unless the settings say so.
    world.configure("", &format!("proxy = '{}'\napi_key = 'made-up-1'", proxy.url));
    assert_eq!(world.task(&[], []).result()["answer"], "by proxy");
    assert_eq!(proxy.posts()[0].path, format!("{}/v1/chat/completions", world.server.url));
    proxy.script([]);
    world.configure("", "api_key = 'made-up-1'");
    let moved = Response { headers: format!("location: {}\r\n", proxy.url), ..error(307, "moved") };
    assert_eq!((world.task(&[], [moved]).code, proxy.log().len()), (1, 0));
}

#[test]
fn a_model_over_its_quota_rests_while_the_fallback_answers_and_then_returns() {
    let world = World::new();
    world.configure("fallback = ['mock/spare']", "");
    let later = Response { headers: "retry-after: 1800\r\n".into(), ..error(429, "slow down") };
    assert_has!(
        world.task(&[], [later, bash("true")]).texts("notice")[0],
        "slow down. Switching to mock/spare for 30 min."
    );
    assert_eq!(models(&world), "solver spare spare");
    assert_has!(
        world.task(&["--continue"], []).texts("notice").concat(),
        "mock/solver failed and rests for another 30 min"
    );
    assert_eq!(models(&world), "spare");
    let (store, mut is_first) = (world.state("prentice.db"), true);
    world.server.answer(move |_| {
        rusqlite::Connection::open(&store).unwrap().execute("UPDATE rests SET until = until - 1800", []).unwrap();
        if std::mem::take(&mut is_first) { bash("true") } else { say("done") }
    });
    assert_has!(world.prentice(&["run", "-c"]).stderr, "Back on mock/solver");
    assert_eq!(models(&world), "spare solver");
    assert_eq!((world.task(&[], [error(400, "bad")]).code, models(&world)), (1, "solver".into()));
    assert_eq!((world.task(&[], []).code, models(&world)), (0, "solver".into()));
}

#[test]
fn a_local_model_falls_back_to_a_hosted_one_only_if_the_settings_pair_them() {
    let world = World::new();
    world.configure(
        &format!(
            "fallback = ['cloud/far']\nproviders.cloud = {{ base_url = '{}/v1', local = false }}",
            world.server.url
        ),
        "",
    );
    assert_eq!((world.task(&[], [error(402, "no")]).code, models(&world)), (0, "solver far".into()));
    assert_eq!(
        (world.task(&["--model", "mock/private"], [error(402, "no")]).code, models(&world)),
        (1, "private".into())
    );
    assert_eq!((world.task(&["--continue"], []).code, models(&world)), (0, "private".into()));
}

#[test]
fn a_simple_request_goes_to_the_quick_model_until_it_struggles() {
    let world = World::new();
    world.configure("roles.quick = 'mock/quick'", "");
    let asked = |task: &str, replies: Vec<Response>| {
        world.server.script(replies);
        assert_eq!(world.prentice(&["run", task]).code, 0);
        models(&world)
    };
    assert_eq!(asked("How many files are here?", vec![bash("ls")]), "quick quick");
    assert_eq!(asked("Why does the build fail?", vec![]), "solver");
    assert_eq!(asked("Count them", vec![bash("false"), bash("ls")]), "quick solver solver");
    assert_eq!(asked("Count them", vec![say("")]), "quick solver");
    assert_eq!(asked("Count them", vec![error(401, "no")]), "quick solver");
    assert_eq!(
        asked("Count them", (0..4).map(|n| bash(&format!("echo {n}"))).collect()),
        "quick quick quick quick solver"
    );
}

#[test]
fn a_fallback_takes_over_from_broken_streams_and_gets_a_request_that_fits_it() {
    let world = World::new();
    world.configure("fallback = ['mock/spare']\nmodels.'mock/spare'.context_window = 4096", "");
    let broken = Response { breaks_at: Some(120), ..say("half of an answer") };
    let run = world
        .task(&[], [bash("seq 1000"), bash("seq 1001"), bash("seq 1002")].into_iter().chain([error(402, "no credit")]));
    assert_eq!((run.code, tokenize(&world.server.posts().pop().unwrap()).len() < 4096), (0, true));
    world.configure("fallback = ['mock/spare']", "");
    assert_eq!((world.task(&["--model", "mock/b"], vec![broken; 2]).code, models(&world)), (0, "b b spare".into()));
}
