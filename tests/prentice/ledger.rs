//! What is spent is seen, and capped.

use serde_json::{Value, json};

use crate::support::*;

const PRICE: &str = "models.'mock/solver'.price = { input = 10, cached = 1, output = 100 }";

/// A step that costs a cent at [`PRICE`].
fn step(number: usize) -> Response {
    with_usage(bash(&format!("echo {number}")), 1400, 1000, 50)
}

fn cents(value: &Value) -> i64 {
    (value.as_f64().unwrap() * 100.0).round() as i64
}

#[test]
fn spending_is_shown_by_day_model_role_conversation_and_tool() {
    let world = World::learner();
    assert_has!(world.prentice(&["insights"]).stderr, "no model was asked");
    world.configure(&format!("{}\n{PRICE}", learning::ROLES), "");
    world.teach("Count\u{1b}[2J them", vec![step(1), step(2), step(3)], vec![]);
    let insights = world.json(&["insights"]);
    let row = |table: &str, name: &str| {
        insights[table].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
    };
    assert_eq!((&row("roles", "solver")["calls"], &row("models", "mock/solver")["cached"]), (&json!(5), &json!(3000)));
    assert_eq!(
        (&row("tools", "code_run")["steps"], &row("tools", "code_run")["reading"]["calls"]),
        (&json!(3), &json!(3))
    );
    assert_eq!(
        (&insights["learning"]["spent"]["calls"], &insights["conversations"][0]["calls"]),
        (&json!(2), &json!(7))
    );
    assert!(cents(&insights["total"]["cost"]) >= 3 && insights["days"][29]["cost"] == insights["total"]["cost"]);
    let drawn = world.prentice(&["insights"]).stdout;
    assert_has!(drawn, "Cost a day", "█", "By tool", "saved by 0 skill uses", r"Count\u{1b}[2J");
}

#[test]
fn a_task_stops_at_its_cap_and_a_day_at_its_own() {
    let world = World::new();
    world.configure(&format!("{PRICE}\nlimits.daily_cost = 0.045"), "");
    let run = world.task(&["--max-cost", "0.025"], (0..9).map(step));
    assert_eq!((run.code, cents(&run.result()["usage"]["cost"]), world.server.posts().len()), (4, 3, 3));
    assert_has!(world.task(&[], (0..9).map(step)).reason(), "Today has cost $0.050", "daily_cost");
    assert_eq!((world.task(&[], []).code, world.server.posts().len()), (4, 0));
    assert_eq!(world.task(&["--model", "mock/free"], []).code, 0);
    rusqlite::Connection::open(world.state("prentice.db"))
        .unwrap()
        .execute("UPDATE ledger SET time = time - 90000", [])
        .unwrap();
    assert_eq!(world.task(&[], []).code, 0);
}

#[test]
fn learning_waits_for_the_next_day_when_the_cap_is_reached() {
    let world = World::learner();
    let prices = ["distiller", "curator"].map(|role| PRICE.replace("solver", role)).join("\n");
    world.configure(&format!("{}\n{prices}\nlimits.daily_cost = 0.001", learning::ROLES), "");
    assert_has!(world.teach("Count them", vec![], vec![]).texts("memory").concat(), "Learning waits: Today has cost");
    assert_eq!((world.asked("distiller").len(), world.asked("curator").len()), (1, 0));
    world.configure(learning::ROLES, "");
    world.prentice(&["learn"]);
    assert_eq!((world.asked("distiller").len(), world.asked("curator").len()), (1, 1));
}

#[test]
fn a_cap_that_cannot_hold_says_so_and_a_cancelled_call_is_booked() {
    let world = World::new();
    world.configure("", "local = false");
    assert_has!(world.task(&["--max-cost", "1"], []).texts("notice")[0], "price of mock/solver is not known");
    let mut live = world.start(&[], [Response { delay: std::time::Duration::from_secs(60), ..say("late") }]);
    eventually("the request", || !world.server.posts().is_empty());
    live.send(json!({ "type": "cancel" }));
    assert_eq!((live.finish().1, &world.json(&["insights"])["total"]["unpriced"]), (130, &json!(2)));
}

#[test]
fn the_prompt_is_shown_part_by_part() {
    let world = World::new();
    world.write("AGENTS.md", "Be brief.");
    let names = |prompt: &Value| {
        Vec::from_iter(prompt["parts"].as_array().unwrap().iter().map(|part| part["name"].as_str().unwrap().to_owned()))
            .join(", ")
    };
    let fresh = world.json(&["prompt"]);
    assert_eq!(names(&fresh), "tools, system prompt, standing orders and profile");
    world.task(&[], [step(1), costing(2000, 1500, 5)]);
    let sent =
        world.server.posts()[0].body["tools"].as_array().unwrap().iter().map(Value::to_string).collect::<Value>();
    assert_eq!(fresh["parts"][0]["texts"], sent);
    assert_has!(names(&world.json(&["prompt"])), "your words", "tool calls", "tool outputs", "replies");
    assert_has!(world.prentice(&["prompt", "--full"]).stdout, "75% of them were cached", "Be brief.");
}

#[test]
fn a_reply_that_a_filter_stopped_is_booked_and_not_asked_for_again() {
    let world = World::new();
    assert_has!(
        world.task(&[], [with_usage(stream(&[], "content_filter".into()), 1000, 0, 9)]).reason(),
        "content filter"
    );
    assert_eq!((world.server.posts().len(), &world.json(&["insights"])["total"]["input"]), (1, &json!(1000)));
}
