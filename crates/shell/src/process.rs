//! One running command, with whatever it left in the background.

use std::io::{self, PipeReader};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prentice_core::lock;
use prentice_core::tool::Captured;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixStream, unix::pipe};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::Capture;
pub use crate::wire::Exit as Ended;

/// Dropping it ends the command.
pub struct Process {
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    ended: Option<Ended>,
    gone: bool,
    output: Arc<Output>,
    pump: JoinHandle<()>,
}

struct Output {
    pipe: pipe::Receiver,
    capture: Mutex<Capture>,
}

impl Output {
    /// Reads what is waiting, up to more than any pipe holds. Says if the pipe is still open.
    fn drain(&self) -> io::Result<bool> {
        let mut buffer = [0; 64 << 10];
        for _ in 0..32 {
            match rustix::io::read(&self.pipe, &mut buffer)? {
                0 => return Ok(false),
                length => lock(&self.capture).push(&buffer[..length]),
            }
        }
        Ok(true)
    }
}

impl Process {
    pub(crate) fn new(socket: std::os::unix::net::UnixStream, pipe: PipeReader, capture: Capture) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let output =
            Arc::new(Output { pipe: pipe::Receiver::from_owned_fd(pipe.into())?, capture: Mutex::new(capture) });
        let pumped = output.clone();
        let pump = tokio::spawn(async move {
            let is_open =
                |drained: io::Result<bool>| drained.unwrap_or_else(|error| error.kind() == io::ErrorKind::WouldBlock);
            while pumped.pipe.readable().await.is_ok() && is_open(pumped.pipe.try_io(|| pumped.drain())) {
                tokio::task::yield_now().await;
            }
        });
        Ok(Self {
            socket: BufReader::new(UnixStream::from_std(socket)?),
            line: Vec::new(),
            ended: None,
            gone: false,
            output,
            pump,
        })
    }

    /// Waits up to `patience` for the script itself to end.
    pub async fn wait(&mut self, patience: Duration) -> io::Result<Option<Ended>> {
        if self.ended.is_none()
            && let Ok(read) = timeout(patience, self.socket.read_until(b'\n', &mut self.line)).await
        {
            let answer = read.ok().and_then(|_| serde_json::from_slice::<Result<Ended, String>>(&self.line).ok());
            self.gone = !matches!(answer, Some(Ok(Ended { lingers: true, .. })));
            self.ended = Some(
                answer
                    .unwrap_or_else(|| Err("the sandbox's helper process was killed".into()))
                    .map_err(io::Error::other)?,
            );
        }
        Ok(self.ended.clone())
    }

    /// Waits up to `patience` for all that the script started to end, and says if it has.
    pub async fn is_gone(&mut self, patience: Duration) -> bool {
        let started = std::time::Instant::now();
        let has_ended = self.wait(patience).await.is_ok_and(|ended| ended.is_some());
        if has_ended && !self.gone {
            self.gone = timeout(patience.saturating_sub(started.elapsed()), self.socket.fill_buf()).await.is_ok();
        }
        self.gone
    }

    /// Ends all that the script started: politely first, then by force.
    pub async fn stop(&mut self) {
        let _ = rustix::net::shutdown(self.socket.get_ref(), rustix::net::Shutdown::Write);
        self.is_gone(Duration::from_secs(5)).await;
    }

    pub fn glimpse(&self) -> String {
        lock(&self.output.capture).glimpse()
    }

    /// What has been printed since the last call.
    pub fn output(&mut self) -> Captured {
        let _ = self.output.drain();
        lock(&self.output.capture).take(self.gone)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.pump.abort();
    }
}
