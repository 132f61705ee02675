//! Which paths have changed, from the kernel, so that a step's cost does not grow with the workspace.

#[cfg(target_os = "linux")]
pub use inotify::Watcher;
#[cfg(not(target_os = "linux"))]
pub use none::Watcher;

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    pub struct Watcher {
        queue: OwnedFd,
        folders: HashMap<i32, PathBuf>,
    }

    impl Watcher {
        /// A share gives no word of what other machines change.
        pub fn new(root: &Path) -> Option<Self> {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            (!prentice_store::sqlite::is_shared(&root.join("file"))).then(|| Self { queue, folders: HashMap::new() })
        }

        /// False once the user's limit of watches is reached.
        pub fn add(&mut self, root: &Path, folder: &Path) -> bool {
            let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let events =
                entries | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW;
            let added = inotify::add_watch(&self.queue, root.join(folder), events)
                .map(|watch| self.folders.insert(watch, folder.into()));
            matches!(added, Ok(_) | Err(Errno::NOENT | Errno::ACCESS))
        }

        /// The paths touched since the last call, each with whether all inside it may differ too.
        /// `None` means that there were too many to tell.
        pub fn dirty(&mut self) -> Option<Vec<(PathBuf, bool)>> {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
            let (mut dirty, mut overflowed) = (HashMap::new(), false);
            while let Ok(event) = reader.next() {
                overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                    *dirty.entry(folder.join(OsStr::from_bytes(name.to_bytes()))).or_default() |=
                        event.events().contains(ReadFlags::ISDIR);
                }
            }
            (!overflowed).then(|| dirty.into_iter().collect())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod none {
    use std::path::{Path, PathBuf};

    pub enum Watcher {}

    impl Watcher {
        pub fn new(_: &Path) -> Option<Self> {
            None
        }

        pub fn add(&mut self, _: &Path, _: &Path) -> bool {
            match *self {}
        }

        pub fn dirty(&mut self) -> Option<Vec<(PathBuf, bool)>> {
            match *self {}
        }
    }
}
