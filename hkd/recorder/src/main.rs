//! The external recorder's command line.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{mem, panic, ptr};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};
use hitchhiker_recorder::Recorder;
use hitchhiker_recorder::folder::{HostFolder, Limits, NewStore, State};
use hk_abi::locked::WhenFull;
use hk_settings::Settings;
use hk_settings::units::parse_duration;

/// These two replace the monitor's defaults. The first is HardLog's bound, and the second lets one
/// disk commit for many hosts.
const DEADLINE: Duration = Duration::from_millis(15);
const DURABILITY: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Example:
  admin$    hkctl provision --disk web1.stub --stub --size 16G --admin admin --name web1
  recorder# hitchhiker-recorder add web1 --stub web1.stub --when-full block
  web1#     hitchhiker-enrol recorder.example TOKEN
  admin$    hkctl status --host web1=recorder.example --admin admin";

/// Keeps the logs of hosts that have no monitor
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Args {
    /// The folder of the recorder's key, its hosts and their stores
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/hitchhiker-recorder")]
    state: PathBuf,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Records, and serves hkctl, until it is stopped
    Serve(Serve),
    /// Takes a host's store, and prints a token for the host
    Add(Add),
    /// Prints a new token for a host. Its key stays good until the token is used
    Token {
        name: String,
        #[command(flatten)]
        lifetime: Lifetime,
    },
    /// Voids a host's key and its token. Its log stays
    Revoke { name: String },
    /// Prints each host's name, id and key
    List,
}

#[derive(clap::Args)]
struct Serve {
    /// Where hosts connect [default: port 4243 of every address]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,

    /// Where hkctl connects [default: port 4242 of every address]
    #[arg(long, value_name = "ADDR:PORT")]
    admin_listen: Option<SocketAddr>,

    /// A folder in memory, where acknowledged records outlast a crash of this program
    #[arg(long, value_name = "DIR", default_value = "/run/hitchhiker-recorder")]
    runtime: PathBuf,
}

#[derive(clap::Args)]
struct Add {
    name: String,

    /// What `hkctl provision --stub` wrote. The store is made from it in the state folder
    #[arg(long, value_name = "FILE", required_unless_present = "disk", conflicts_with = "disk")]
    stub: Option<PathBuf>,

    /// A provisioned device or image, which is used where it is
    #[arg(long, value_name = "IMAGE_OR_DEVICE")]
    disk: Option<PathBuf>,

    /// The host's settings, as TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Whether a full store holds the host's programs or loses their records
    #[arg(long, value_name = "POLICY")]
    #[arg(value_parser = PossibleValuesParser::new(["block", "drop-new"])
        .try_map(|name| WhenFull::from_name(&name).context("there is no such policy")))]
    when_full: Option<WhenFull>,

    /// The longest that a call waits for the recorder [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = Limits::parse_wait)]
    wait: Option<Duration>,

    /// How much the host keeps while the recorder cannot be reached [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = Limits::parse_spool)]
    spool: Option<u64>,

    #[command(flatten)]
    lifetime: Lifetime,
}

#[derive(clap::Args)]
struct Lifetime {
    /// How long the token is good for
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    expires: Duration,
}

fn main() -> ExitCode {
    let Args { state, command } = Args::parse();
    let Err(error) = run(State(state), command) else { return ExitCode::SUCCESS };
    eprintln!("hitchhiker-recorder: {error:#}");
    ExitCode::from(2)
}

fn run(state: State, command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve(state, args),
        Command::Add(args) => add(&state, args),
        Command::Token { name, lifetime } => {
            become_owner(&state.0)?;
            invite(&state, &state.host(&name)?, &lifetime)
        }
        Command::Revoke { name } => state.host(&name)?.revoke(),
        Command::List => state.hosts()?.iter().try_for_each(|host| {
            let key =
                host.key()?.map_or("not enrolled".into(), |key| hex::encode(key.fingerprint()));
            Ok(writeln!(io::stdout(), "{}\t{}\t{key}", host.name, hex::encode(host.id()?))?)
        }),
    }
}

fn add(state: &State, args: Add) -> Result<()> {
    let (mut settings, named) =
        args.config.as_deref().map(Settings::load_with_keys).transpose()?.unwrap_or_default();
    if !named.iter().any(|key| key == "protection.deadline") {
        settings.protection.deadline = DEADLINE;
    }
    if !named.iter().any(|key| key == "store.durability") {
        settings.store.durability = DURABILITY;
    }
    settings.store.when_full = args.when_full.or(settings.store.when_full);
    ensure!(
        settings.store.when_full.is_some(),
        "log what a full store does: --when-full block holds the host's programs, and \
         --when-full drop-new loses their records"
    );
    let Limits { wait, spool } = Limits::DEFAULT;
    let limits = Limits { wait: args.wait.unwrap_or(wait), spool: args.spool.unwrap_or(spool) };
    let path = args.stub.as_ref().or(args.disk.as_ref()).context("give --stub or --disk")?;
    let store = NewStore::open(path, args.stub.is_some())?;
    become_owner(&state.0)?;
    let host = state.add(&args.name, store, &settings, limits)?;
    if args.stub.is_some() {
        eprintln!("Delete every copy of {}: it holds the store's first keys.", path.display());
    }
    invite(state, &host, &args.lifetime)
}

fn invite(state: &State, host: &HostFolder, lifetime: &Lifetime) -> Result<()> {
    let token = host.invite(state, lifetime.expires)?;
    eprintln!(
        "On {}, run `hitchhiker-enrol RECORDER TOKEN` with this token. It works once.",
        host.name
    );
    Ok(writeln!(io::stdout(), "{}", token.to_text())?)
}

/// Becomes the state folder's owner, if this is root: the service's user could not read root's
/// files.
fn become_owner(folder: &Path) -> Result<()> {
    let Ok(owner) = folder.metadata() else { return Ok(()) };
    // SAFETY: the one address is that of an empty list.
    let has_failed = unsafe {
        libc::geteuid() == 0
            && owner.uid() != 0
            && (libc::setgroups(0, ptr::null())
                | libc::setgid(owner.gid())
                | libc::setuid(owner.uid()))
                != 0
    };
    ensure!(!has_failed, "cannot act as the owner of {}", folder.display());
    Ok(())
}

fn bind(address: Option<SocketAddr>, port: u16) -> Result<TcpListener> {
    let everywhere = [SocketAddr::from(([0; 16], port)), SocketAddr::from(([0; 4], port))];
    let listener =
        TcpListener::bind(address.as_ref().map_or(&everywhere[..], std::slice::from_ref))
            .with_context(|| {
                format!("cannot listen on port {}", address.map_or(port, |given| given.port()))
            })?;
    // After a restart all hosts connect at once, which is more than the usual queue holds.
    // SAFETY: the call takes no address.
    unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&listener), libc::SOMAXCONN) };
    Ok(listener)
}

fn serve(state: State, args: Serve) -> Result<()> {
    // A host's thread that died alone would stop its recording unseen. A restart loses nothing.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::abort()
    }));
    // SAFETY: zeros are valid for both structures, and each call fills or reads one.
    let endings = unsafe {
        let mut files: libc::rlimit = mem::zeroed();
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut files);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: files.rlim_max, ..files });
        let mut endings: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut endings, libc::SIGTERM);
        libc::sigaddset(&mut endings, libc::SIGINT);
        libc::pthread_sigmask(libc::SIG_BLOCK, &endings, ptr::null_mut());
        endings
    };
    let hosts = bind(args.listen, hk_wire::link::DEFAULT_PORT)?;
    let administrators = bind(args.admin_listen, Settings::default().admin.listen.port())?;
    let addresses =
        format!("hosts {}\nadmin {}", hosts.local_addr()?, administrators.local_addr()?);
    become_owner(&state.0)?;
    let recorder = Recorder::start(state, args.runtime, hosts, administrators)?;
    writeln!(io::stdout(), "{addresses}")?;
    // SAFETY: it reads the set, and writes one number.
    unsafe { libc::sigwait(&endings, &mut 0) };
    recorder.stop();
    Ok(())
}
