//! What is made here, against `sbsigntool` and `efitools`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use hk_setup::secure_boot::{
    Signer, create_keys, digest, digest_once_signed, driver_digests, list, revoke, sign, trust,
};
use tempfile::TempDir;

const OWNER: &str = "6869746b-6868-4b65-8d72-5f6f776e6572";

fn keys() -> TempDir {
    let folder = TempDir::new().unwrap();
    create_keys(folder.path()).unwrap();
    folder
}

fn succeeds(folder: &Path, command: &str) -> bool {
    let output = Command::new("sh").args(["-c", command]).current_dir(folder).output().unwrap();
    assert_ne!(output.status.code(), Some(127), "a tool is missing: {command}");
    output.status.success()
}

fn put(bytes: &mut [u8], offset: usize, words: &[u32]) {
    let words = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    bytes[offset..][..words.len()].copy_from_slice(&words);
}

/// An arm64 EFI driver with two sections, listed out of order, and `extra` bytes after them.
fn program(extra: usize) -> Vec<u8> {
    let mut file = [vec![0; 0x400], vec![1; 0x200], vec![2; 0x200], vec![3; extra]].concat();
    put(&mut file, 0, &[0x5a4d]);
    put(&mut file, 0x3c, &[0x40, 0x4550, 0x2_aa64, 0, 0, 0, 0x206_00a0, 0x20b]);
    put(&mut file, 0x78, &[0x1000, 0x200, 0, 0, 0, 0, 0x3000, 0x400, 0, 11]);
    put(&mut file, 0xc4, &[6]);
    put(&mut file, 0xf8, &[0x41, 0, 0x200, 0x1000, 0x200, 0x600]);
    put(&mut file, 0x120, &[0x42, 0, 0x200, 0x2000, 0x200, 0x400]);
    file
}

#[test]
fn sbverify_takes_a_signed_program_only_whole_and_with_its_key() {
    let keys = keys();
    let signer = Signer::load(keys.path()).unwrap();
    let verifies = |file: &[u8], key: &str| {
        fs::write(keys.path().join("signed.efi"), file).unwrap();
        succeeds(keys.path(), &format!("sbverify --cert {key}.crt signed.efi"))
    };
    for extra in [0, 13] {
        let signed = sign(&program(extra), &signer).unwrap();
        assert!(verifies(&signed, "db") && !verifies(&signed, "KEK"));
        for offset in [0x20, 0x3ff, 0x400, 0x7ff + extra] {
            let mut changed = signed.clone();
            changed[offset] ^= 1;
            assert!(!verifies(&changed, "db"), "{offset:#x}");
        }
        assert!(sign(&signed, &signer).unwrap_err().to_string().contains("already"));
    }
    let signed = sign(&program(0), &signer).unwrap();
    assert_eq!(digest(&signed).unwrap(), digest(&program(0)).unwrap());
    assert_eq!(signed, sign(&program(0), &signer).unwrap());
}

#[test]
fn revoking_the_file_that_was_signed_revokes_its_signed_copy() {
    let keys = keys();
    let signer = Signer::load(keys.path()).unwrap();
    for unsigned in [0, 1, 13].map(program) {
        let signed = sign(&unsigned, &signer).unwrap();
        for given in [&unsigned, &signed] {
            assert_eq!(digest_once_signed(given).unwrap(), digest(&signed).unwrap());
        }
    }
}

#[test]
fn efitools_makes_the_same_lists_and_writes() {
    let keys = keys();
    let (folder, old) = (keys.path(), program(0));
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    assert_eq!(revoke(folder, &[digest(&old).unwrap()]).unwrap(), 1);
    fs::write(folder.join("old.efi"), old).unwrap();
    assert!(succeeds(folder, "hash-to-efi-sig-list old.efi theirs"));
    assert_eq!(list::parse(&read("theirs")).unwrap(), list::parse(&read("dbx.esl")).unwrap());
    for name in ["PK", "KEK", "db"] {
        assert!(succeeds(folder, &format!("cert-to-efi-sig-list -g {OWNER} {name}.crt theirs")));
        assert_eq!(read("theirs"), read(&format!("{name}.esl")));
    }
    for (file, variable, list, key) in [
        ("PK.auth", "PK", "PK.esl", "PK"),
        ("KEK.auth", "KEK", "KEK.esl", "PK"),
        ("db.auth", "db", "db.esl", "KEK"),
        ("dbx.auth", "dbx", "dbx.esl", "KEK"),
        ("remove-PK.auth", "PK", "/dev/null", "PK"),
    ] {
        let ours = read(file);
        let [low, high, month, day, hour, minute, second, ..] = ours[..] else { panic!() };
        let time =
            format!("{}-{month}-{day} {hour}:{minute}:{second}", u16::from_le_bytes([low, high]));
        let command = format!(
            "sign-efi-sig-list -t '{time}' -k {key}.key -c {key}.crt {variable} {list} theirs"
        );
        assert!(succeeds(folder, &command));
        assert_eq!(ours, read("theirs"), "{file}");
    }
    assert_ne!(read("remove-PK.auth")[..7], read("PK.auth")[..7]);
}

#[test]
fn keys_are_private_and_are_never_replaced() {
    let keys = keys();
    let (folder, file) = (keys.path(), |name: &str| keys.path().join(name));
    for secret in ["PK.key", "KEK.key", "db.key", "remove-PK.auth"] {
        assert_eq!(file(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(create_keys(folder).unwrap_err().to_string().contains("not empty"));

    assert_eq!(trust(folder, &[[1; 32], [2; 32], [1; 32]]).unwrap(), 2);
    assert_eq!(trust(folder, &[[2; 32], [3; 32]]).unwrap(), 1);
    let entries = list::parse(&fs::read(file("db.esl")).unwrap()).unwrap();
    assert_eq!(entries[0].subject().unwrap(), "CN=Hitchhiker owner db");
    assert!(entries[1..].iter().map(|entry| &entry.data[..]).eq(&[[1; 32], [2; 32], [3; 32]]));
    assert!(fs::read(file("db.auth")).unwrap().ends_with(&fs::read(file("db.esl")).unwrap()));

    let refusal = || Signer::load(folder).map(drop).unwrap_err().to_string();
    fs::copy(file("KEK.key"), file("db.key")).unwrap();
    assert!(refusal().contains("is not the key of"));
    fs::remove_file(file("db.key")).unwrap();
    assert!(refusal().contains("secure-boot keys"));
}

/// An image for a PC's BIOS, and then one with `driver`.
fn option_rom(driver: &[u8], compression: u32) -> Vec<u8> {
    let mut rom = [&[0; 1024], driver].concat();
    let sectors = 1 + driver.len() as u32 / 512;
    put(&mut rom, 0, &[0x1_aa55, 0, 0, 0, 0, 0, 0x1c, 0x5249_4350, 0, 0, 0, 1, 0]);
    put(&mut rom, 512, &[sectors << 16 | 0xaa55, 0xef1, 0xaa64_000b, compression, 0, 512 << 16]);
    put(&mut rom, 512 + 0x18, &[0x1c, 0x5249_4350, 0, 0, 0, sectors, 0x8003]);
    rom
}

/// With SHA-1 and SHA-256. Each event is a PCR, a type, and the byte that fills its digests.
fn event_log(events: &[(u32, u32, u8)]) -> Vec<u8> {
    let mut log = [&[0; 32], &b"Spec ID Event03\0"[..], &[0; 21]].concat();
    put(&mut log, 28, &[37]);
    put(&mut log, 56, &[2, 20 << 16 | 0x4, 32 << 16 | 0xb]);
    for &(pcr, kind, fill) in events {
        log.extend([pcr, kind, 2].map(u32::to_le_bytes).as_flattened());
        log.extend([&[4, 0][..], &[fill; 20], &[0xb, 0], &[fill; 32], &[1, 0, 0, 0, 9]].concat());
    }
    log
}

#[test]
fn drivers_are_found_in_roms_and_event_logs_but_boot_loaders_are_not() {
    let driver = program(512);
    let (rom, own) = (option_rom(&driver, 0), digest(&driver).unwrap());
    assert_eq!(driver_digests(&rom).unwrap(), [own]);
    assert_eq!(driver_digests(&driver).unwrap(), [own]);
    let log =
        event_log(&[(2, 0x8000_0004, 1), (2, 4, 2), (4, 0x8000_0003, 3), (2, 0x8000_0005, 4)]);
    assert_eq!(driver_digests(&log).unwrap(), [[1; 32], [4; 32]]);

    let refusal = |file: &[u8]| driver_digests(file).unwrap_err().to_string();
    assert!(refusal(&option_rom(&driver, 1)).contains("compressed"));
    assert!(refusal(&event_log(&[])).contains("nothing to trust"));
    assert!(refusal(&log[..log.len() - 1]).contains("damaged"));
    assert!(refusal(&driver[..0x700]).contains("shorter"));
    let mut boot_loader = driver.clone();
    put(&mut boot_loader, 0x9c, &[10]);
    assert!(refusal(&boot_loader).contains("not a driver"));
    assert!((0..rom.len()).all(|len| driver_digests(&rom[..len]).is_err()));
}
