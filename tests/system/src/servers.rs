//! The real servers that a forwarder sends to, each on a loopback port.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use xtask::command::{Run, tool};
use xtask::{debian, files, tools};

use crate::{must, programs};

pub const S3_BUCKET: &str = "logs";
pub const S3_KEY: &str = "test-key";
pub const S3_SECRET: &str = "test-secret";

/// A server's process, which is killed when this is dropped.
pub struct Server {
    pub url: String,
    port: u16,
    command: Command,
    running: Option<Child>,
    /// The file of what it prints.
    log: PathBuf,
    /// The file of the lines that it has received.
    output: PathBuf,
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    must(TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr())).port()
}

/// The whole lines of a file that is being written.
pub fn whole_lines(path: &Path) -> String {
    let mut bytes = fs::read(path).unwrap_or_default();
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    must(String::from_utf8(bytes))
}

/// Makes an authority, `NAME.pem`, and one certificate of it for 127.0.0.1, as a server's or a
/// client's: `NAME-own.pem` and `NAME-own.key`.
pub fn make_authority(folder: &Path, name: &str) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let own = format!(
        "-subj /CN=own -keyout {name}-own.key -out {name}-own.pem -CA {name}.pem -CAkey {name}.key \
         -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1"
    );
    for rest in [format!("-subj /CN={name} -keyout {name}.key -out {name}.pem"), own] {
        must(
            tool("openssl").current_dir(folder).args(new.split(' ').chain(rest.split(' '))).read(),
        );
    }
}

/// Gives an S3 client this store and its keys, and keeps it from looking for others.
pub fn point_at_store<'a>(client: &'a mut Command, store: &Server) -> &'a mut Command {
    client.env("AWS_ACCESS_KEY_ID", S3_KEY).env("AWS_SECRET_ACCESS_KEY", S3_SECRET);
    client.env("AWS_ENDPOINT_URL", &store.url).env("AWS_ENDPOINT_URL_S3", &store.url);
    client.env("AWS_REGION", "us-east-1").env("AWS_EC2_METADATA_DISABLED", "true");
    client.env_remove("AWS_SESSION_TOKEN")
}

impl Server {
    fn launch(scheme: &str, port: u16, mut command: Command, output: PathBuf) -> Self {
        let log = output.with_extension("log");
        let printed = must(File::create(&log));
        command.stdout(must(printed.try_clone())).stderr(printed);
        let url = format!("{scheme}://127.0.0.1:{port}");
        let mut server = Self { url, port, command, running: None, log, output };
        server.start();
        server
    }

    /// rsyslog. It writes each message's version, host and text to `syslog.txt`, and its severity
    /// to `severities.txt`. With an [authority](make_authority) it speaks TLS, and only to that
    /// one's clients.
    pub fn rsyslog(folder: &Path, authority: Option<&str>) -> Self {
        let packages = ["rsyslog", "rsyslog-gnutls", "libestr0", "libfastjson4"];
        let root = must(debian::unpack_for_host(&packages));
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let [output, severities, settings] =
            ["syslog.txt", "severities.txt", "rsyslog.conf"].map(|it| folder.join(it));
        let module = authority.map_or(r#"module(load="imtcp")"#.into(), |name| {
            let name = folder.join(name).display().to_string();
            format!(
                r#"global(defaultNetstreamDriverCAFile="{name}.pem"
    defaultNetstreamDriverCertFile="{name}-own.pem" defaultNetstreamDriverKeyFile="{name}-own.key")
module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1"
    streamDriver.authMode="x509/certvalid")"#
            )
        });
        let port = free_port();
        let text = format!(
            r#"{module}
input(type="imtcp" address="127.0.0.1" port="{port}")
template(name="parts" type="string" string="%protocol-version% %hostname% %msg%\n")
template(name="severity" type="string" string="%syslogseverity%\n")
if $inputname == "imtcp" then {{
    action(type="omfile" file={severities:?} template="severity")
    action(type="omfile" file={output:?} template="parts")
}}
"#
        );
        must(fs::write(&settings, text));
        let mut command = Command::new(root.join("usr/sbin/rsyslogd"));
        command.args(["-n", "-iNONE", "-f"]).arg(settings).arg("-M").arg(libraries.join("rsyslog"));
        command.env("LD_LIBRARY_PATH", libraries);
        Self::launch(if authority.is_some() { "tls" } else { "tcp" }, port, command, output)
    }

    /// The OpenTelemetry Collector, over TLS and for that [authority](make_authority)'s clients. It
    /// writes each request as a line of JSON, before it answers.
    pub fn collector(folder: &Path, authority: &str) -> Self {
        let port = free_port();
        let settings = format!(
            "receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{port}', tls: {{
  cert_file: {authority}-own.pem, key_file: {authority}-own.key, client_ca_file: {authority}.pem}}}}}}}}}}
# With rotation it has no buffer.
exporters: {{file: {{path: otlp.txt, rotation: {{max_megabytes: 1000}}}}}}
service:
  telemetry: {{metrics: {{level: none}}}}
  pipelines: {{logs: {{receivers: [otlp], exporters: [file]}}}}
"
        );
        must(fs::write(folder.join("collector.yaml"), settings));
        let mut command = Command::new(programs::collector());
        command.current_dir(folder).args(["--config", "file:collector.yaml"]);
        Self::launch("https", port, command, folder.join("otlp.txt"))
    }

    /// `socat`, which serves `behind` over HTTPS with a certificate of that [authority](make_authority).
    pub fn https_proxy(folder: &Path, authority: &str, behind: &Self) -> Self {
        must(tools::install(tools::TO_LINK));
        let (mut command, port) = (tool("socat"), free_port());
        command.current_dir(folder);
        command.arg(format!(
            "OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,verify=0,\
             cert={authority}-own.pem,key={authority}-own.key"
        ));
        command.arg(format!("TCP:127.0.0.1:{}", behind.port));
        Self::launch("https", port, command, folder.join("socat.txt"))
    }

    /// MinIO, with [`S3_BUCKET`].
    pub fn minio(folder: &Path) -> Self {
        let (port, data) = (free_port(), folder.join("minio"));
        must(fs::create_dir_all(data.join(S3_BUCKET)));
        let mut command = Command::new(programs::minio());
        command.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")]).arg(data);
        command.env("MINIO_ROOT_USER", S3_KEY).env("MINIO_ROOT_PASSWORD", S3_SECRET);
        command.env("MINIO_UPDATE", "off").env("MINIO_BROWSER", "off").env("HOME", folder);
        Self::launch("http", port, command, folder.join("minio.txt"))
    }

    /// Starts it unless it is running, and returns once it listens.
    pub fn start(&mut self) {
        let running = self.running.get_or_insert_with(|| must(self.command.spawn()));
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let ended = must(running.try_wait());
            assert_eq!(ended, None, "{:?}: {}", self.command, whole_lines(&self.log));
            thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut running) = self.running.take() {
            _ = running.kill().and(running.wait());
            // After a restart it would append to half a line.
            _ = fs::write(&self.output, self.received());
        }
    }

    pub fn received(&self) -> String {
        whole_lines(&self.output)
    }
}

/// A C2SP witness: `litewitness`, and the `ssh-agent` that holds its key.
pub struct Witness {
    pub server: Server,
    /// Its verifier key.
    pub key: String,
    folder: PathBuf,
    agent: Child,
}

impl Witness {
    pub fn start(folder: &Path) -> Self {
        must(fs::create_dir_all(folder));
        let program = |name: &str, words: &str| {
            let mut command = tool(name);
            command
                .current_dir(folder)
                .env("SSH_AUTH_SOCK", "litewitness.sock")
                .args(words.split(' '));
            command
        };
        must(program("ssh-keygen", "-q -t ed25519 -f key -N").arg("").read());
        let listed = must(program("ssh-keygen", "-l -f key").read());
        let mut agent =
            must(program("ssh-agent", "-D -a litewitness.sock").stdout(Stdio::piped()).spawn());
        // It names its socket once that listens.
        must(agent.stdout.as_mut().unwrap().read_exact(&mut [0]));
        must(program("ssh-add", "-q key").read());

        let (port, name) = (free_port(), format!("witness.test/{}", files::name(folder)));
        let mut command = Command::new(programs::litewitness().join("litewitness"));
        command.current_dir(folder).args(["-name", &name, "-listen", &format!("127.0.0.1:{port}")]);
        command.args(["-key", listed.split(' ').nth(1).unwrap()]);
        let server = Server::launch("http", port, command, folder.join("witness"));
        let said = whole_lines(&server.log);
        let key =
            said.find(&format!("{name}+")).and_then(|at| said[at..].split(['"', '\n', ' ']).next());
        let key = key.unwrap_or_else(|| panic!("no key in {said}")).into();
        Self { server, key, folder: folder.into(), agent }
    }

    /// Has it cosign the log of this verifier key.
    pub fn add_log(&self, key: &str) {
        for words in [&["add-log"][..], &["add-key", "-key", key]] {
            let mut command = Command::new(programs::litewitness().join("witnessctl"));
            let origin = ["-origin", key.split('+').next().unwrap()];
            must(command.current_dir(&self.folder).args(words).args(origin).read());
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        _ = self.agent.kill().and_then(|()| self.agent.wait());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
