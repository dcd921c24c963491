use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

/// What is written to a new terminal, which `run` must close.
pub fn on_terminal(run: impl FnOnce(OwnedFd)) -> String {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let path = ptsname(&master, Vec::new()).unwrap();
    let terminal =
        rustix::fs::open(path, OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // Linux ends a terminal's output with an error instead of a read of no bytes.
        let _ = File::from(master).read_to_end(&mut shown);
        shown
    });
    run(terminal);
    String::from_utf8(reader.join().unwrap()).unwrap().replace("\r\n", "\n")
}
