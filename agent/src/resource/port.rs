//! Readiness of a unit that cannot tell systemd of it.

use std::{net::TcpStream, time::Duration};

use saltern_model::{Changes, action::cluster::PortListening};

use super::{Resource, Setting, change};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    wait::PollDelay,
};

/// Ample for a slow machine. A unit that keeps crashing ends the wait early.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Listening<'a>(pub PortListening, pub Setting<'a>);

impl Listening<'_> {
    fn is_open(&self) -> bool {
        TcpStream::connect_timeout(&self.0.name, Duration::from_secs(1)).is_ok()
    }
}

impl Resource for Listening<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(if self.is_open() { Changes::new() } else { change("listening", "awaited") })
    }

    /// Waiting changes nothing.
    fn apply(&self, _: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        let (systemd, unit) = (&self.1.shared.systemd, &self.0.unit);
        let began = std::time::Instant::now();
        let restarts = || -> Result<u32> {
            let said = self
                .1
                .shared
                .tools
                .run("systemctl", ["show", "--value", "--property=NRestarts", "--", unit])?;
            Ok(said.trim().parse().unwrap_or_default())
        };
        let before = restarts()?;
        let mut delay = PollDelay::up_to(250);
        while !self.is_open() {
            self.1.shared.cancellation.check()?;
            if began.elapsed() > Duration::from_secs(2) && restarts()? >= before + 3 {
                return Err(systemd.failure(unit, "keeps failing"));
            }
            if began.elapsed() > TIMEOUT {
                return Err(systemd.failure(unit, &format!("does not listen at {}", self.0.name)));
            }
            delay.pause();
        }
        Ok(Changes::new())
    }
}

#[cfg(test)]
mod tests {
    use std::{net::SocketAddr, time::Instant};

    use saltern_model::{Outcome, State};
    use serde_json::json;
    use socket2::{Domain, Socket, Type};

    use super::*;
    use crate::resource::{
        fixture::{Machine, plan, state},
        tests::fails,
    };

    /// A port of the test's own, which refuses connections until it is told to listen.
    fn closed_port() -> (Socket, State) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (socket, state("port.listening", &address.to_string(), json!({"unit": "web"})))
    }

    #[test]
    fn a_closed_port_is_pending_and_waiting_for_it_changes_nothing() {
        let (machine, (socket, state)) = (Machine::new(), closed_port());
        let plan = plan([state]);
        assert_eq!(machine.preview(&plan).results[0].outcome, Outcome::Pending);

        let waited = std::thread::scope(|scope| {
            let waiting = scope.spawn(|| machine.apply(&plan));
            let (began, mut delay) = (Instant::now(), PollDelay::up_to(50));
            while machine.calls("show --value") == 0 && began.elapsed() < Duration::from_secs(30) {
                delay.pause();
            }
            assert!(!waiting.is_finished());
            socket.listen(16).unwrap();
            waiting.join().unwrap()
        });
        for report in [waited, machine.preview(&plan), machine.apply(&plan)] {
            assert!(report.succeeded() && report.changed().count() == 0, "{report:#?}");
        }
    }

    #[test]
    fn a_unit_that_keeps_crashing_ends_the_wait_with_its_log() {
        let (machine, (_socket, state)) = (Machine::new(), closed_port());
        machine.program("systemctl", "echo >> restarts; wc -l < restarts");
        fails(&machine, state.clone(), "keeps failing");
        fails(&machine, state, "the last words");
    }
}
