//! Each target has seeds and passes on them, so that none rots between runs of the fuzzer.

macro_rules! seeds_pass {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            let seeds = hk_fuzz::$target::seeds();
            assert!(!seeds.is_empty());
            seeds.iter().for_each(|seed| hk_fuzz::$target::check(seed));
        }
    )*};
}

seeds_pass!(
    acpi archive audit_rules bundle device_tree dns efi filter index its link policy
    program record relay settings sigma store template tls wire witness
);
