//! A scripted solver, distiller and curator behind one server.

use serde_json::{Value, json};

use super::*;

pub const ROLES: &str = "roles = { distiller = 'mock/distiller', curator = 'mock/curator' }";

/// A `memory_create` call. `more` adds to its arguments or replaces them.
pub fn create(lemma: &str, evidence: &[&str], more: Value) -> Response {
    let mut arguments = json!({ "category": "fact", "applies_to": "the server", "lemma": lemma, "evidence": evidence });
    arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    call("memory_create", arguments)
}

impl World {
    /// With a model for each role, and one file.
    pub fn learner() -> Self {
        let world = Self::new();
        world.configure(ROLES, "context_window = 100000");
        world.write("app.conf", "port = 8443\n");
        world
    }

    /// The same roles unless `top` has its own, with learning left at its default.
    pub fn configure_learning(&self, top: &str) {
        self.configure(if top.is_empty() { ROLES } else { top }, "");
        self.shell("sed -i /^learning.when/d ~/.prentice/config.toml");
    }

    /// Each role gives its replies in turn, and then says "done".
    pub fn cast(&self, solver: Vec<Response>, distiller: Vec<Response>, curator: Vec<Response>) {
        let mut parts = [solver, distiller, curator].map(Vec::into_iter);
        self.server.answer(move |request| {
            let role = ["solver", "distiller", "curator"].iter().position(|role| request.body["model"] == *role);
            parts[role.unwrap()].next().unwrap_or_else(|| say("done"))
        });
    }

    /// A task that is learned from at once, whatever it says: the solver's last step asks for that.
    pub fn teach(&self, task: &str, mut solver: Vec<Response>, curator: Vec<Response>) -> Run {
        solver.push(call("note", json!({ "text": "worth keeping", "keep": true })));
        self.cast(solver, Vec::new(), curator);
        self.prentice(&["run", "--json", "--learn", "now", task])
    }

    /// The solver's first request for a task.
    pub fn ask(&self, task: &str) -> (String, Run) {
        self.cast(Vec::new(), Vec::new(), Vec::new());
        let run = self.prentice(&["run", "--json", task]);
        (self.asked("solver")[0].messages().iter().map(|message| message["content"].as_str().unwrap()).collect(), run)
    }

    pub fn asked(&self, role: &str) -> Vec<Request> {
        self.server.posts().into_iter().filter(|request| request.body["model"] == role).collect()
    }

    /// What the curator was told after each of its turns.
    pub fn verdicts(&self) -> Vec<String> {
        self.asked("curator")[1..].iter().map(|request| request.last().to_owned()).collect()
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        let run = Run::of(self.command(arguments).arg("--json"));
        assert_eq!(run.code, 0, "{arguments:?}: {}", run.stderr);
        serde_json::from_str(&run.stdout).unwrap()
    }

    pub fn records(&self) -> Vec<Value> {
        self.json(&["memory", "list"]).as_array().unwrap().clone()
    }

    /// One field of each record.
    pub fn each(&self, field: &str) -> Vec<String> {
        self.records().iter().map(|record| record[field].as_str().unwrap().into()).collect()
    }

    /// Adds a record as the user, and gives its id.
    pub fn add(&self, arguments: &[&str]) -> String {
        self.json(&[&["memory", "add"], arguments].concat())["id"].as_str().unwrap().into()
    }

    /// A skill as a user writes one, in the folder `under` of the workspace.
    pub fn write_skill(&self, under: impl AsRef<Path>, name: &str, description: &str, body: &str) {
        self.write(
            under.as_ref().join(name).join("SKILL.md"),
            format!("---\nname: {name}\ndescription: {description}\n---\n{body}\n"),
        );
    }

    /// `NAME STATUS` of each that is not built in.
    pub fn skills(&self) -> Vec<String> {
        let all = self.json(&["skills", "list"]);
        let own = all.as_array().unwrap().iter().filter(|skill| skill["category"] != "built-in");
        own.map(|skill| format!("{} {}", skill["name"].as_str().unwrap(), skill["status"].as_str().unwrap())).collect()
    }

    /// The ids of a search's hits.
    pub fn find(&self, arguments: &[&str]) -> Vec<String> {
        let hits = self.json(&[&["search"], arguments].concat())["hits"].take();
        hits.as_array().unwrap().iter().map(|hit| hit["id"].as_str().unwrap().into()).collect()
    }

    /// The files of Prentice's home that hold these bytes.
    pub fn traces(&self, text: &str) -> String {
        self.shell(&format!("grep -rlaiF '{text}' ~/.prentice || true"))
    }
}
