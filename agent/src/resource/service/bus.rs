//! Units' properties, straight from systemd. For `show`, systemctl starts, fetches several hundred
//! properties of each unit, and prints a few.

use std::{
    collections::BTreeMap,
    error::Error,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use socket2::{Domain, SockAddr, Socket};
use zbus::{
    Message, Variant,
    message::{PrimaryHeader, Type},
    wire::serialized::{Context, Data},
};

/// The one that systemctl uses as root. It needs no bus daemon.
pub const SOCKET: &str = "/run/systemd/private";
const TIMEOUT: Duration = Duration::from_secs(2);
/// These are of the unit's kind, and not every kind has them.
const OF_THE_KIND: [&str; 2] = ["NRestarts", "Result"];

type Answer<T> = Result<T, Box<dyn Error>>;

/// What `systemctl show` would print of each unit.
pub fn show(socket: &Path, properties: &[&str], units: &[&str]) -> Answer<Vec<String>> {
    let mut stream = connect(socket)?;
    let mut show = |unit| {
        // Each property is a call of its own, and the unit may change between two of them.
        let shown = ask(&mut stream, unit, properties)?;
        match properties.len() == 1 || ask(&mut stream, unit, properties)? == shown {
            true => Ok(shown),
            false => Err("the unit is changing".into()),
        }
    };
    units.iter().map(|unit| show(unit)).collect()
}

fn connect(socket: &Path) -> Answer<BufReader<UnixStream>> {
    let stream = Socket::new(Domain::UNIX, socket2::Type::STREAM, None)?;
    // This also bounds the wait for room in the backlog of a frozen systemd.
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.connect(&SockAddr::unix(socket)?)?;
    let mut stream = UnixStream::from(stream);
    stream.set_read_timeout(Some(TIMEOUT))?;
    // Calls wait for the answer to this: systemd overlooks one that it reads together with BEGIN.
    let user = hex::encode(nix::unistd::geteuid().to_string());
    stream.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes())?;
    let (mut stream, mut answer) = (BufReader::new(stream), String::new());
    stream.read_line(&mut answer)?;
    if answer.starts_with("OK ") { Ok(stream) } else { Err(answer.into()) }
}

fn ask(stream: &mut BufReader<UnixStream>, unit: &str, properties: &[&str]) -> Answer<String> {
    let (path, mut calls, mut waiting) = (object_path(unit), Vec::new(), BTreeMap::new());
    for property in properties {
        let call = Message::method_call(path.as_str(), "Get")
            .destination("org.freedesktop.systemd1")
            .interface("org.freedesktop.DBus.Properties")
            .build(&(interface(unit, property), property))?;
        calls.extend_from_slice(call.data());
        waiting.insert(call.primary_header().serial_num().get(), *property);
    }
    stream.get_mut().write_all(&calls)?;
    let mut lines = Vec::new();
    while !waiting.is_empty() {
        // systemd sends its signals here too.
        let Received { kind, answers, body } = receive(stream)?;
        let Some(property) = answers.and_then(|it| waiting.remove(&it)) else { continue };
        match kind {
            Type::MethodReturn => lines.push(format!("{property}={}", text(&body.deserialize()?.0)?)),
            _ if OF_THE_KIND.contains(&property) => {}
            _ => return Err(format!("{unit} has no {property}").into()),
        }
    }
    Ok(lines.join("\n"))
}

/// `yyyyuua(yv)`: the fixed part, and each field with its code.
type Header<'a> = (u8, u8, u8, u8, u32, u32, Vec<(u8, Variant<'a>)>);

struct Received {
    kind: Type,
    /// The serial of the call.
    answers: Option<u32>,
    body: Data<'static, 'static>,
}

fn receive(stream: &mut impl Read) -> Answer<Received> {
    const REPLY_SERIAL: u8 = 5;
    let (bytes, primary) = read_whole(stream)?;
    let body = bytes.len() - primary.body_len() as usize;
    let data = Data::new(bytes, Context::new(primary.endian_sig().into(), 0));
    // A `Message` refuses systemd's header, whose sender is a well-known name.
    let ((.., fields), _): (Header, _) = data.deserialize()?;
    let answers = fields.iter().find_map(|field| match field {
        (REPLY_SERIAL, Variant::U32(serial)) => Some(*serial),
        _ => None,
    });
    Ok(Received { kind: primary.msg_type(), answers, body: data.slice(body..) })
}

fn read_whole(stream: &mut impl Read) -> Answer<(Vec<u8>, PrimaryHeader)> {
    const FIXED: usize = 16;
    let mut bytes = vec![0; FIXED];
    stream.read_exact(&mut bytes)?;
    let (primary, length) = PrimaryHeader::parse_with_len(&bytes)?;
    bytes.resize(length, 0);
    stream.read_exact(&mut bytes[FIXED..])?;
    Ok((bytes, primary))
}

fn text(value: &Variant) -> Answer<String> {
    Ok(match value {
        Variant::Str(text) => text.to_string(),
        Variant::Bool(is) => if *is { "yes" } else { "no" }.into(),
        Variant::U32(number) => number.to_string(),
        Variant::U64(number) => number.to_string(),
        // A job's number, and its path.
        Variant::Structure(job) => text(job.fields().first().ok_or("an empty job")?)?,
        _ => return Err("a property of an unknown type".into()),
    })
}

fn interface(unit: &str, property: &str) -> String {
    let kind = unit.rsplit('.').next().filter(|_| OF_THE_KIND.contains(&property)).unwrap_or("unit");
    let (first, rest) = kind.split_at_checked(1).unwrap_or_default();
    format!("org.freedesktop.systemd1.{}{rest}", first.to_uppercase())
}

/// systemd loads a unit when its object is first asked for.
fn object_path(unit: &str) -> String {
    let escape =
        |(index, byte): (usize, u8)| match byte.is_ascii_alphabetic() || index > 0 && byte.is_ascii_digit() {
            true => char::from(byte).to_string(),
            false => format!("_{byte:02x}"),
        };
    format!("/org/freedesktop/systemd1/unit/{}", String::from_iter(unit.bytes().enumerate().map(escape)))
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, sync::mpsc, thread};

    use super::*;

    /// Stands in for the sender that systemd gives.
    const UNIQUE: &str = ":1.345678901234567890123";

    /// Asks a systemd that gives `answer` for the number of the call, its interface and its property.
    fn shown(
        properties: &[&str],
        answer: fn(u32, &str, &str) -> Option<Variant<'static>>,
    ) -> Option<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("private");
        let listener = UnixListener::bind(&socket).unwrap();
        thread::spawn(move || {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            (0..2).for_each(|_| _ = stream.read_line(&mut String::new()).unwrap());
            stream.get_mut().write_all(b"OK 0123\r\n").unwrap();
            for number in 0.. {
                let Ok((call, _)) = read_whole(&mut stream) else { return };
                let call = Message::from_parts(call, &mut Vec::new()).unwrap();
                assert_eq!(
                    call.header().path().unwrap().as_str(),
                    "/org/freedesktop/systemd1/unit/_39p_2dx_402_2etimer"
                );
                let (interface, property): (String, String) = call.body().deserialize().unwrap();
                let reply = match answer(number, &interface, &property) {
                    Some(value) => Message::method_return(&call.header()).sender(UNIQUE).build(&value),
                    None => Message::error(&call.header(), "org.freedesktop.DBus.Error.UnknownProperty")
                        .build(&""),
                };
                let signal = Message::signal("/a", "org.freedesktop.systemd1.Manager", "UnitNew").build(&());
                let mut bytes = [&signal.unwrap().data()[..], reply.unwrap().data()].concat();
                if let Some(at) = bytes.windows(UNIQUE.len()).position(|it| it == UNIQUE.as_bytes()) {
                    bytes[at..at + UNIQUE.len()].copy_from_slice(b"org.freedesktop.systemd1");
                }
                let _ = stream.get_mut().write_all(&bytes);
            }
        });
        show(&socket, properties, &["9p-x@2.timer"]).ok()
    }

    #[test]
    fn properties_read_as_systemctl_prints_them() {
        let properties = ["ActiveState", "Job", "NeedDaemonReload", "NRestarts", "Result"];
        let answer = |_, interface: &str, property: &str| match (interface.rsplit('.').next()?, property) {
            ("Unit", "ActiveState") => Some("active".into()),
            ("Unit", "Job") => Some((7u32, "/job/7").into()),
            ("Unit", "NeedDaemonReload") => Some(true.into()),
            ("Timer", "Result") => Some("success".into()),
            _ => None,
        };
        let expected = "ActiveState=active\nJob=7\nNeedDaemonReload=yes\nResult=success";
        assert_eq!(shown(&properties, answer), Some(vec![expected.into()]));
    }

    #[test]
    fn a_unit_that_changes_or_is_refused_gives_no_answer() {
        assert_eq!(shown(&["Job", "SubState"], |number, _, _| Some(number.into())), None);
        assert_eq!(shown(&["ActiveState"], |_, _, _| None), None);
    }

    #[test]
    fn a_frozen_systemd_is_given_up_on_also_when_its_backlog_is_full() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("private");
        let listener = Socket::new(Domain::UNIX, socket2::Type::STREAM, None).unwrap();
        listener.bind(&SockAddr::unix(&socket).unwrap()).unwrap();
        listener.listen(0).unwrap();
        let (send, failures) = mpsc::channel();
        // The first takes the only place in the backlog.
        thread::spawn(move || (0..2).for_each(|_| send.send(connect(&socket).is_err()).unwrap()));
        for _ in 0..2 {
            assert_eq!(failures.recv_timeout(10 * TIMEOUT), Ok(true));
        }
    }
}
