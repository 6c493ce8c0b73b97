//! The machine's physical memory as QEMU sees it, past every guard.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::process;

use hk_system_tests::{Host, Record, must};
use serde_json::{Value, json};

use crate::intruder::number;

pub struct Memory(BufReader<UnixStream>);

impl Memory {
    /// An abstract socket, since a path may be too long for one.
    fn socket(host: &Host) -> String {
        let folder = host.state.file_name().unwrap().display();
        format!("hitchhiker-guards-{}-{folder}", process::id())
    }

    pub fn expose(host: &mut Host) {
        let server = format!("socket,id=qmp,path={},abstract=on,server=on", Self::socket(host));
        let options = ["-chardev", &format!("{server},wait=off"), "-mon", "qmp,mode=control"];
        host.qemu_arguments.extend(options.map(String::from));
    }

    /// Connects to the QEMU of a host that has booted.
    pub fn connect(host: &Host) -> Self {
        let address = must(SocketAddr::from_abstract_name(Self::socket(host)));
        let mut memory = Self(BufReader::new(must(UnixStream::connect_addr(&address))));
        memory.call(json!({ "execute": "qmp_capabilities" }));
        memory
    }

    fn call(&mut self, request: Value) -> Value {
        must(writeln!(self.0.get_mut(), "{request}"));
        let replies = (&mut self.0).lines().map(|line| Record::parse(&must(line)));
        let mut replies = replies.inspect(|reply| assert!(reply["error"].is_null(), "{reply:?}"));
        replies.find_map(|reply| reply.get("return").cloned()).expect("QEMU answers")
    }

    /// Reads four bytes.
    pub fn word(&mut self, address: u64) -> u64 {
        let arguments = json!({ "command-line": format!("xp /1wx {address:#x}") });
        let reply =
            self.call(json!({ "execute": "human-monitor-command", "arguments": arguments }));
        let word = reply.as_str().and_then(|text| number(text.split_whitespace().last()?));
        word.unwrap_or_else(|| panic!("QEMU cannot read {address:#x}: {reply}"))
    }

    pub fn save(&mut self, range: Range<u64>, file: &Path) {
        let arguments =
            json!({ "val": range.start, "size": range.end - range.start, "filename": file });
        self.call(json!({ "execute": "pmemsave", "arguments": arguments }));
    }
}
