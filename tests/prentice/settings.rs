//! `config.toml`, `setup` and `doctor`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn setup_changes_one_value_and_keeps_the_rest() {
    let world = World::new();
    let text = format!(
        "# mine\r\nmodel = \"mock/old\"  # why\r\ncolour = 1\r\n\r\n[providers.mock]\r\nbase_url = '{}/v1'\r\nretries = 2\r\n",
        world.server.url
    );
    world.write(world.state("config.toml"), &text);
    world.server.script([]);
    assert_eq!(world.prentice(&["setup", "--model", "mock/new"]).code, 0);
    assert_eq!(world.read(world.state("config.toml")).unwrap(), text.replace("old", "new"));
    world.write(world.state("config.toml"), format!("\u{feff}{text}"));
    assert_has!(world.task(&[], []).texts("notice").concat(), "`colour`", "`providers.mock.retries`");
}

#[test]
fn setup_saves_only_a_model_that_answers() {
    let world = World::new();
    std::fs::remove_dir_all(world.state("")).unwrap();
    let setup =
        || world.prentice(&["setup", "--model", "mine/a", "--base-url", &format!("{}/v1", world.server.url)]).code;
    world.server.script([error(404, "no such model")]);
    assert_eq!((setup(), world.read(world.state("config.toml"))), (1, None));
    assert_eq!((setup(), world.task(&[], []).code), (0, 0));
    assert_eq!(
        ["", "config.toml"].map(|name| world.state(name).metadata().unwrap().permissions().mode() & 0o777),
        [0o700, 0o600]
    );
}

#[test]
fn broken_settings_are_named_and_left_alone() {
    let world = World::new();
    world.write(world.state("config.toml"), "\nmodel = 7\n");
    for arguments in [&["run", "hi"][..], &["doctor"], &["setup", "--model", "builtin"]] {
        let run = world.prentice(arguments);
        assert_eq!(run.code, 1);
        assert_has!(run.stdout + &run.stderr, "config.toml, line 2");
    }
    assert_eq!(world.read(world.state("config.toml")).unwrap(), "\nmodel = 7\n");
}

#[test]
fn a_key_in_the_environment_picks_its_provider() {
    let world = World::new();
    world.write(
        world.state("config.toml"),
        format!("[providers.groq]\nbase_url = '{}/v1'\napi_key_env = 'GROQ_API_KEY'", world.server.url),
    );
    world.server.script([]);
    let run = Run::of(world.command(&["run", "--json", "hi"]).env("GROQ_API_KEY", "made-up"));
    assert_eq!(run.code, 0);
    assert_has!(run.events("started")[0]["model"], "groq/");
}

#[test]
fn doctor_passes_a_sound_installation_and_explains_a_bad_model() {
    let world = World::new();
    world.server.script([]);
    assert_eq!(world.prentice(&["doctor"]).code, 0);
    world.server.script([error(404, "no such model")]);
    let run = world.prentice(&["doctor", "--json"]);
    assert_eq!(run.code, 1);
    assert_has!(run.stdout, r#""subject":"model","health":"error""#, "prentice models mock");
}
