//! A settings file. What is accepted has a canonical text, which means the same.

use hk_settings::{MAX_CANONICAL_BYTES, Settings};

use crate::Seeds;

pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match Settings::parse(&text) {
        Ok(mut settings) => {
            let canonical = settings.to_toml();
            assert!(canonical.len() <= MAX_CANONICAL_BYTES);
            // The canonical text names the policy in force, though the file may not.
            settings.store.when_full = Some(settings.when_full());
            assert_eq!(Settings::parse(&canonical), Ok(settings));
        }
        Err(error) => assert!((1..=text.split(['\n', '\r']).count()).contains(&error.line)),
    }
}

pub fn seeds() -> Seeds {
    let typed = include_str!("../seeds/settings.toml");
    let canonical = Settings::parse(typed).unwrap().to_toml();
    vec![Vec::new(), typed.into(), canonical.into(), Settings::default().to_toml().into()]
}
