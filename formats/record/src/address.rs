//! Socket addresses, which records hold as the start of a `struct sockaddr`.

use alloc::vec::Vec;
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
    pub(crate) fn parse(sockaddr: &'a [u8]) -> Self {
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

    pub(crate) fn to_sockaddr(self) -> Vec<u8> {
        let join = |family: u16, parts: &[&[u8]]| {
            [&family.to_le_bytes(), parts.concat().as_slice()].concat()
        };
        match self {
            Self::None => Vec::new(),
            Self::Inet(SocketAddr::V4(v4)) => {
                join(AF_INET, &[&v4.port().to_be_bytes(), &v4.ip().octets()])
            }
            Self::Inet(SocketAddr::V6(v6)) => {
                join(AF_INET6, &[&v6.port().to_be_bytes(), &[0; 4], &v6.ip().octets()])
            }
            Self::Unix(name) => join(AF_UNIX, &[name]),
            Self::Other { family, bytes } => join(family, &[bytes]),
        }
    }
}

fn inet<const N: usize>(bytes: &[u8], host_offset: usize) -> Option<([u8; N], u16)> {
    Some((*bytes.get(host_offset..)?.first_chunk()?, u16::from_be_bytes(*bytes.first_chunk()?)))
}
