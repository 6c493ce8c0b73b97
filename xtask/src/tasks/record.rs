//! `cargo xtask record`: makes a disk driver by watching Linux's.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use hk_drivers::class::Class;
use hk_drivers::trace::Trace;
use hk_drivers::{blank, classes, compile, synthesize};
use xtask::command::{Run, progress, tool};
use xtask::debian::Kernel;
use xtask::{LogDevice, Machine, Part, contents, files, qemu, root, target, tools};

const IMAGE: &str = "image";
const INITRAMFS: &str = "initramfs.cpio";

#[derive(clap::Args)]
pub struct Args {
    /// The class of controller
    #[arg(long, value_name = "KIND")]
    log_device: LogDevice,
    /// Records a board through this serial port, set to raw mode, instead of QEMU
    #[arg(long, value_name = "DEVICE", conflicts_with = "from_trace")]
    console: Option<PathBuf>,
    /// The board's settings, for `disk.controller` and `boot.allow_no_smmu`
    #[arg(long, value_name = "FILE", requires = "console")]
    config: Option<PathBuf>,
    /// The board's own modules for the controller, in place of the class's PCI driver. Repeatable.
    #[arg(long, value_name = "NAME", requires = "console")]
    module: Vec<String>,
    /// Records nothing, and makes the template again from the trace that is there
    #[arg(long)]
    from_trace: bool,
    /// Where `traces/` and `templates/` are [default: hypervisor/drivers]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// What it takes to show Linux one controller.
pub struct Subject {
    pub modules: &'static [&'static str],
    pub node: &'static str,
    pub devices: &'static [&'static str],
    /// The disk's size. It is as large as Linux and the controller allow, so that every bit of a
    /// sector's number varies.
    disk_bytes: u64,
}

pub fn subject(device: LogDevice) -> Subject {
    match device {
        LogDevice::Nvme => Subject {
            modules: &["nvme"],
            node: "/dev/nvme0n1",
            // Shadow doorbells exist only in emulators.
            devices: &["nvme,addr=4,serial=log,drive=log,dbcs=off"],
            disk_bytes: 1 << 56,
        },
        LogDevice::Ahci => Subject {
            modules: &["sd_mod", "ahci"],
            node: "/dev/sda",
            devices: &["ich9-ahci,addr=4,id=ahci", "ide-hd,bus=ahci.0,drive=log"],
            disk_bytes: 1 << 56,
        },
        LogDevice::Sdhci => Subject {
            modules: &["sdhci-pci"],
            node: "/dev/mmcblk0",
            devices: &["sdhci-pci,addr=4", "sd-card,drive=log"],
            disk_bytes: 1 << 40,
        },
    }
}

pub fn run(args: Args) -> Result<()> {
    let class = classes::named(args.log_device.name())?;
    let out = args.out.unwrap_or_else(|| root().join("hypervisor/drivers"));
    let trace_file = out.join(format!("traces/{}.trace", class.name));
    let template_file = out.join(format!("templates/{}.template", class.name));

    if !args.from_trace {
        tools::install(tools::TO_BOOT)?;
        let scratch = target().join("record").join(class.name);
        fs::create_dir_all(&scratch)?;
        let subject = subject(args.log_device);
        write_image(class, args.config, &scratch)?;
        let modules: Vec<_> = args.module.iter().map(String::as_str).collect();
        write_initramfs(if modules.is_empty() { subject.modules } else { &modules }, &scratch)?;
        let console_log = scratch.join("console.log");
        let mut log = File::create(&console_log)?;
        let trace = match &args.console {
            Some(port) => record_board(class, port, &scratch, &mut log),
            None => record_qemu(class, machine(&subject, &scratch)?, &mut log),
        };
        let trace =
            trace.with_context(|| format!("the console is in {}", console_log.display()))?;
        write(&trace_file, &trace.to_string())?;
    }
    let trace = Trace::parse(&String::from_utf8(files::read(&trace_file)?)?)?;
    let template = synthesize(&trace)?;
    compile(&template).context("the new template")?;
    write(&template_file, &template)
}

fn write(file: &Path, text: &str) -> Result<()> {
    files::replace(file, text.as_bytes(), 0o644)?;
    println!("{}: {} lines", file.display(), text.lines().count());
    Ok(())
}

fn record_board(
    class: &'static Class,
    port: &Path,
    scratch: &Path,
    log: &mut File,
) -> Result<Trace> {
    let opened = File::options().read(true).write(true).open(port);
    let port = opened.with_context(|| format!("cannot open {}", port.display()))?;
    progress(format_args!(
        "Boot the board with `{IMAGE}` and `{INITRAMFS}` of {}",
        scratch.display()
    ));
    hk_drivers::record::record(class, &mut BufReader::new(&port), &mut &port, log)
}

fn record_qemu(class: &'static Class, mut qemu: Command, log: &mut File) -> Result<Trace> {
    progress(format_args!("Recording Linux's {} driver", class.name));
    qemu.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut qemu = qemu.spawn().context("cannot start QEMU")?;
    let (mut input, output) = qemu.stdin.take().zip(qemu.stdout.take()).context("QEMU's pipes")?;
    let trace = hk_drivers::record::record(class, &mut BufReader::new(output), &mut input, log);
    qemu.kill()?;
    qemu.wait()?;
    trace
}

/// One CPU, one controller, and a disk that stores nothing.
fn machine(subject: &Subject, scratch: &Path) -> Result<Command> {
    let Subject { node, devices, disk_bytes, .. } = subject;
    let mut qemu = qemu::bare();
    qemu.args(["-machine", "virt,virtualization=on,acpi=off,gic-version=3,iommu=smmuv3"]);
    qemu.args(["-cpu", "cortex-a72", "-m", "1G", "-no-reboot", "-serial", "stdio"]);
    qemu.arg("-kernel").arg(scratch.join(IMAGE));
    let arguments = format!("{} hugepages=1 disk={node}", qemu::KERNEL_ARGUMENTS);
    qemu::load_linux(&mut qemu, &Kernel::fetch()?.image(), &scratch.join(INITRAMFS), &arguments);
    qemu.arg("-blockdev").arg(format!("null-co,node-name=log,read-zeroes=on,size={disk_bytes}"));
    qemu.args(devices.iter().flat_map(|device| ["-device", device]));
    Ok(qemu)
}

fn write_image(class: &'static Class, settings: Option<PathBuf>, scratch: &Path) -> Result<()> {
    let template = scratch.join("blank.template");
    fs::write(&template, blank(class)?)?;
    let machine = Machine { monitor: Part::RecordingMonitor, settings, ..Machine::new(scratch) };
    let mut image = machine.image_command()?;
    image.arg("--template").arg(template).args(["--unsigned", "--out"]);
    image.arg(scratch.join(IMAGE)).run()
}

fn write_initramfs(modules: &[&str], scratch: &Path) -> Result<()> {
    let (source, sampler) = (root().join("hypervisor/drivers/sampler"), scratch.join("sampler"));
    let mut gcc = tool("aarch64-linux-gnu-gcc");
    gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-static", "-s", "-o"]).arg(&sampler);
    gcc.arg(source.join("sampler.c")).run()?;
    let mut archive = contents::bare_initramfs(&Kernel::fetch()?, modules)?;
    archive.copy("sampler", &sampler)?;
    archive.file("init", &files::read(&source.join("init.sh"))?, 0o755)?;
    Ok(fs::write(scratch.join(INITRAMFS), archive.finish()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn a_new_recording_gives_the_committed_template() {
        let out = target().join("record/test");
        for (name, committed) in hk_drivers::RECORDED {
            run(Args {
                log_device: clap::ValueEnum::from_str(name, false).unwrap(),
                console: None,
                config: None,
                module: Vec::new(),
                from_trace: false,
                out: Some(out.clone()),
            })
            .unwrap();
            let made = fs::read_to_string(out.join(format!("templates/{name}.template")));
            assert_eq!(made.unwrap(), committed, "{name}");
        }
    }
}
