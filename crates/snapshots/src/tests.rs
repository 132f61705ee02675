use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use proptest::prelude::*;

use super::*;

fn listing(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        let content =
            path.read_link().map(|target| bytes(&target).into()).or_else(|_| fs::read(&path)).unwrap_or_default();
        if found.is_dir() {
            all.extend(listing(&path));
        }
        all.insert(path, (found.mode(), content));
    }
    all
}

/// Most random operations fail, which is as good as another.
fn operate(root: &Path, (operation, first, second): &(u8, String, String)) {
    let (first, target) = (root.join(first), root.join(second));
    let _ = match operation {
        0 => fs::write(first, second),
        1 => fs::write(first, second.repeat(300_000)),
        2 | 3 => fs::create_dir_all(first),
        4 => fs::remove_file(&first).or_else(|_| fs::remove_dir_all(first)),
        5 => fs::rename(first, target),
        6 => symlink(second, first),
        7 => fs::hard_link(first, target),
        _ => fs::set_permissions(first, PermissionsExt::from_mode(0o750)),
    };
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 60, ..Default::default() })]

    #[test]
    fn undo_and_redo_restore_any_tree(
        steps in prop::collection::vec(prop::collection::vec((0..9u8, "[ab한](/[ab])?", "[ab한](/[ab])?"), 0..10), 2..5),
        watched in any::<bool>(),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (root, home) = (folder.path().canonicalize().unwrap().join("work"), folder.path().join("home"));
        fs::create_dir(&root).unwrap();
        (0..if watched { 401 } else { 0 }).for_each(|n| fs::write(root.join(n.to_string()), "").unwrap());
        steps[0].iter().for_each(|operation| operate(&root, operation));
        let before = listing(&root);
        let open = || Snapshots::open(&home, &root, Box::new(|_| false)).unwrap();
        let mut snapshots = open();
        for step in &steps[1..] {
            snapshots.begin("task", "conversation").unwrap();
            step.iter().for_each(|operation| operate(&root, operation));
            snapshots.end(false).unwrap();
        }
        let after = listing(&root);
        prop_assert_eq!(snapshots.finish().unwrap().is_empty(), before == after);
        open().prune().unwrap();
        open().undo(false).unwrap();
        prop_assert!(listing(&root) == before);
        open().undo(true).unwrap();
        prop_assert!(listing(&root) == after);
    }
}
