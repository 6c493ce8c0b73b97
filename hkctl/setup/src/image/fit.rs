//! Wraps a boot image in a FIT and signs it, with U-Boot's own `mkimage`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The name under which the locked U-Boot knows the public key.
pub const KEY_NAME: &str = "hitchhiker";
pub const ALGORITHM: &str = "sha256,rsa3072";

/// The monitor starts at a multiple of this.
const ALIGNMENT: u64 = 2 * 1024 * 1024;

/// The signed FIT. `key` is a 3072-bit RSA private key in PEM, and U-Boot copies the image to
/// `address` before it starts it.
pub fn sign(image: &[u8], key: &Path, address: u64) -> Result<Vec<u8>> {
    ensure!(address.is_multiple_of(ALIGNMENT), "{address:#x} is not a multiple of 2 MiB");
    let key = key.canonicalize().with_context(|| format!("cannot read {}", key.display()))?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("image"), image)?;
    fs::write(folder.path().join("source"), source(address))?;
    let mut mkimage = Command::new("mkimage");
    mkimage.current_dir(&folder).args(["-f", "source", "-G"]).arg(&key).arg("fit");
    let output = mkimage.output().context("signing needs `mkimage`, from u-boot-tools")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    // It has been known to report a key that it cannot use, and then to succeed without signing.
    let listing = String::from_utf8_lossy(&output.stdout);
    let is_signed = listing.lines().any(|line| {
        let value = line.trim().strip_prefix("Sign value:").map(str::trim);
        value.is_some_and(|hex| hex.len() == 3072 / 4)
    });
    ensure!(
        output.status.success() && is_signed,
        "cannot sign with {}, which must be a 3072-bit RSA private key in PEM\n{}",
        key.display(),
        errors.trim()
    );
    Ok(fs::read(folder.path().join("fit"))?)
}

/// The configuration is signed, and not just the image, so that the address is covered too.
fn source(address: u64) -> String {
    format!(
        r#"/dts-v1/;
/ {{
    description = "Hitchhiker";
    #address-cells = <2>;
    images {{
        monitor {{
            description = "The monitor, the daemon, the disk driver and the settings";
            data = /incbin/("image");
            type = "kernel";
            os = "linux";
            arch = "arm64";
            compression = "none";
            load = /bits/ 64 <{address:#x}>;
            entry = /bits/ 64 <{address:#x}>;
            hash {{ algo = "sha256"; }};
        }};
    }};
    configurations {{
        default = "hitchhiker";
        hitchhiker {{
            description = "Hitchhiker";
            kernel = "monitor";
            signature {{
                algo = "{ALGORITHM}";
                key-name-hint = "{KEY_NAME}";
                sign-images = "kernel";
            }};
        }};
    }};
}};
"#
    )
}
