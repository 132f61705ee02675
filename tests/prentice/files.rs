//! The file tools.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::support::*;

#[test]
fn a_patch_keeps_the_bom_the_line_ends_the_mode_and_the_link() {
    let world = World::new();
    world.write("real", "\u{feff}one\r\ntwo\r\nthree");
    world.shell("chmod 751 real; ln -s real link");
    let run = world.task(&[], [call("file_patch", json!({ "path": "link", "old": "one\ntwo", "new": "1\n1.5\n2" }))]);
    assert_eq!(world.read("real").unwrap(), "\u{feff}1\r\n1.5\r\n2\r\nthree");
    assert_eq!(world.shell("stat -c %a real; readlink link; ls -A"), "751\nreal\nlink\nreal\n");
    assert_has!(run.texts("output")[0], "[changed real]");
}

#[test]
fn content_is_written_exactly_and_no_change_is_called_none() {
    let world = World::new();
    let content = "```\n</tool_call></parameter>\r\n$(x) \\n 한\0";
    let write = |append| call("file_write", json!({ "path": "new/deep/a", "content": content, "append": append }));
    let outputs =
        world.task(&[], [write(false), write(false), write(true), bash("sed -i s/zzz/y/ new/deep/a")]).texts("output");
    assert_eq!(world.read("new/deep/a").unwrap(), content.repeat(2));
    assert_has!(outputs[0], "[created new/, new/deep/, new/deep/a]");
    assert_has!(outputs[1], "No change");
    assert_has!(outputs[3], "[no files changed]");
}

#[test]
fn a_write_that_fails_halfway_leaves_the_old_file() {
    let world = World::new();
    world.write("a", vec![b'x'; 3 << 20]);
    world.bash("touch snapshot");
    world.server.script([call("file_write", json!({ "path": "a", "content": "more", "append": true }))]);
    let mut command = world.command(&["run", "--json", "x"]);
    let limit = || {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(rustix::process::setrlimit(
            rustix::process::Resource::Fsize,
            rustix::process::Rlimit { current: Some(2 << 20), maximum: None },
        )?)
    };
    // SAFETY: `limit` makes two system calls and allocates nothing.
    assert_has!(Run::of(unsafe { command.pre_exec(limit) }).texts("output")[0], "cannot write a: File too large");
    assert_eq!((world.read("a").unwrap().len(), world.shell("ls -A")), (3 << 20, "a\nsnapshot\n".into()));
}

#[test]
fn reading_gives_pages_folders_and_clear_refusals() {
    let world = World::new();
    world.shell(r"seq 9 > nine; printf '\xff\xfe\x5c\xd5' > wide; printf 'a\0b' > binary; mkfifo pipe; mkdir sub");
    let read = |path: &str| ("file_read", json!({ "path": path }));
    let all = [
        ("file_read", json!({ "path": "nine", "start": 3, "count": 2 })),
        read("wide"),
        read("."),
        read("binary"),
        read("pipe"),
        read("nin"),
    ];
    let outputs = world.task(&[], [calls(&all)]).texts("output");
    assert_eq!(
        outputs[..3],
        ["3\n4\n[lines 3-4 of 9; go on with start=5]", "한\n[1 line]", "binary\nnine\npipe\nsub/\nwide\n[5 lines]"]
    );
    assert_has!(outputs[3..].concat(), "it is not text", "not a regular file", "Its folder has: binary, nine");
}
