//! The signed writes by which firmware lets a variable change.

use std::time::SystemTime;

use anyhow::Result;
use cms::signed_data::EncapsulatedContentInfo;
use hk_abi::signature_list::{Guid, guid};
use x509_cert::der::oid::db::rfc5911::ID_DATA;
use x509_cert::der::{DateTime, Encode};

use crate::secure_boot::authenticode::REVISION;
use crate::secure_boot::{Signer, Variable};

const CERT_TYPE_PKCS7: Guid = guid(0x4aafd29d_68df_49ee_8aa9_347d375665a7);
const WIN_CERT_TYPE_EFI_GUID: u16 = 0xef1;
/// Non-volatile, readable during the boot and after it, and written only with a signed time.
const ATTRIBUTES: u32 = 0x27;

impl Variable {
    /// A write that replaces its contents with `list`, as an `EFI_VARIABLE_AUTHENTICATION_2` and the
    /// data. Firmware takes it only if `time` is later than that of the write before.
    pub(crate) fn signed_write(
        self,
        list: &[u8],
        signer: &Signer,
        time: SystemTime,
    ) -> Result<Vec<u8>> {
        let time = DateTime::from_system_time(time)?;
        let clock = [time.month(), time.day(), time.hour(), time.minutes(), time.seconds()];
        let time = [&time.year().to_le_bytes()[..], &clock, &[0; 9]].concat();
        let name = Vec::from_iter(self.name().encode_utf16().flat_map(u16::to_le_bytes));
        let vendor = guid(u128::from_str_radix(&self.vendor().replace('-', ""), 16)?);
        let message = [&name, &vendor[..], &ATTRIBUTES.to_le_bytes(), &time, list].concat();
        let detached = EncapsulatedContentInfo { econtent_type: ID_DATA, econtent: None };
        let signature = signer.signed_data(detached, None, &message)?.to_der()?;
        let len = (8 + size_of::<Guid>() + signature.len()) as u32;
        let kind = [REVISION, WIN_CERT_TYPE_EFI_GUID].map(u16::to_le_bytes);
        Ok([&time, &len.to_le_bytes()[..], kind.as_flattened(), &CERT_TYPE_PKCS7, &signature, list]
            .concat())
    }
}
