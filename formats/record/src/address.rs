//! Socket addresses, which records hold as the start of a `struct sockaddr`.

use core::net::SocketAddr;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Address<'a> {
    #[default]
    None,
    Inet(SocketAddr),
    /// A path, or a zero and then an abstract name.
    Unix(&'a [u8]),
    Other {
        family: u16,
        bytes: &'a [u8],
    },
}

impl<'a> Address<'a> {
    /// Reads an address, without its padding, or the flow and the scope of an internet address.
    pub fn parse(sockaddr: &'a [u8]) -> Self {
        let Some((&family, bytes)) = sockaddr.split_first_chunk() else { return Self::None };
        let family = u16::from_le_bytes(family);
        let known = match family {
            AF_INET => inet::<4>(bytes, 2).map(|address| Self::Inet(address.into())),
            AF_INET6 => inet::<16>(bytes, 6).map(|address| Self::Inet(address.into())),
            AF_UNIX if bytes.first() == Some(&0) => Some(Self::Unix(bytes)),
            AF_UNIX => bytes.split(|&byte| byte == 0).next().map(Self::Unix),
            _ => None,
        };
        known.unwrap_or(Self::Other { family, bytes })
    }

    /// Gives `out` the family and the rest of the `struct sockaddr`, if there is one.
    #[inline(always)]
    pub(crate) fn with_sockaddr(self, mut out: impl FnMut(u16, &[u8])) {
        match self {
            Self::None => {}
            Self::Inet(SocketAddr::V4(v4)) => {
                let ([high, low], [a, b, c, d]) = (v4.port().to_be_bytes(), v4.ip().octets());
                out(AF_INET, &[high, low, a, b, c, d]);
            }
            Self::Inet(SocketAddr::V6(v6)) => {
                let mut rest = [0; 22];
                rest[..2].copy_from_slice(&v6.port().to_be_bytes());
                rest[6..].copy_from_slice(&v6.ip().octets());
                out(AF_INET6, &rest);
            }
            Self::Unix(name) => out(AF_UNIX, name),
            Self::Other { family, bytes } => out(family, bytes),
        }
    }
}

fn inet<const N: usize>(bytes: &[u8], host_offset: usize) -> Option<([u8; N], u16)> {
    Some((*bytes.get(host_offset..)?.first_chunk()?, u16::from_be_bytes(*bytes.first_chunk()?)))
}
