//! A machine's boot image, made by `hkctl image` from its parts and settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::{Board, LogDevice, Machine, Part, files, hkctl, uefi};

impl Machine {
    /// `hkctl image`, with this machine's parts and settings and with no output named yet.
    pub fn image_command(&self) -> Result<Command> {
        let mut image = hkctl()?;
        let monitor = if self.board == Board::Rme { Part::RealmMonitor } else { self.monitor };
        image.arg("image").arg("--monitor").arg(monitor.get()?);
        image.arg("--daemon").arg(Part::Daemon.get()?);
        if let Some(settings) = self.whole_settings()? {
            image.arg("--config").arg(settings);
        }
        if let Some(device) = self.log_device.filter(|&device| device != LogDevice::Nvme) {
            image.args(["--driver", device.name()]);
        }
        if let Some(address) = self.board.model().log_controller()
            && !self.settings_name_the_controller()?
        {
            image.args(["--controller", address]);
        }
        Ok(image)
    }

    /// The machine's settings, or `None` if they do not parse, in which case `hkctl` says what is
    /// wrong.
    fn parsed_settings(&self) -> Result<Option<toml::Table>> {
        let text = self.settings.as_deref().map(files::read).transpose()?;
        Ok(toml::from_slice(&text.unwrap_or_default()).ok())
    }

    fn settings_name_the_controller(&self) -> Result<bool> {
        let settings = self.parsed_settings()?.unwrap_or_default();
        Ok(settings.get("disk").is_some_and(|disk| disk.get("controller").is_some()))
    }

    /// The file of settings to boot with: the machine's own, on top of those that its board needs.
    fn whole_settings(&self) -> Result<Option<PathBuf>> {
        let Some((mut settings, boards)) =
            self.parsed_settings()?.zip(self.board.model().settings())
        else {
            return Ok(self.settings.clone());
        };
        for (name, mut keys) in toml::from_str::<BTreeMap<String, toml::Table>>(boards)? {
            keys.extend(
                settings.get(&name).and_then(|own| own.as_table().cloned()).unwrap_or_default(),
            );
            settings.insert(name, keys.into());
        }
        let file = self.state.join("board.toml");
        files::replace(&file, settings.to_string().as_bytes(), 0o644)?;
        Ok(Some(file))
    }

    /// Writes the boot image that this machine's parts and settings make. A server's is signed.
    pub fn write_image(&self, out: &Path) -> Result<()> {
        let mut image = self.image_command()?;
        if self.board.is_uefi() {
            image.arg("--secure-boot").arg(uefi::keys()?);
        } else {
            image.arg("--unsigned");
        }
        image.arg("--out").arg(out).read().map(drop)
    }

    /// The image to boot: the one that the machine names, or else a new one among the boot's `files`.
    pub(crate) fn boot_image(&self, files: &Path) -> Result<PathBuf> {
        if let Some(image) = &self.image {
            return Ok(image.clone());
        }
        let image = files.join("image");
        self.write_image(&image).map(|()| image)
    }
}
