//! The one table of an event's fields.
//!
//! JSON, Parquet, `--where`, Sigma and redaction all read an event through it, so a new row is all
//! that a new field needs, besides its line in `docs/records.md`.

use std::sync::Arc;

/// What a field holds, as a table's column would declare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Time,
    Number,
    /// Absent unless it is true, except for `verified`.
    Flag,
    /// Text that Hitchhiker made, such as a kind or a digest. It is never redacted.
    Word,
    /// A path, or the name of a process, a user or the like, as the host chose it.
    Name,
    /// Any other text that the host chose.
    Text,
    Numbers,
    Words,
    Texts,
    /// Names with a text each.
    Object,
}

macro_rules! define_fields {
    (
        computed |$event:ident| { $($computed:ident $c_name:literal $c_type:ident = $get:expr;)+ }
        described |$of:ident| { $($described:ident $d_name:literal $d_type:ident = $d_get:expr;)+ }
        process { $($process:ident $p_name:literal = $member:ident;)+ }
        stored { $($stored:ident $s_name:literal $s_type:ident;)+ }
        rare { $($rare:ident $r_name:literal $r_type:ident;)+ }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field {
            $($computed,)+ $($described,)+ $($process,)+ $($stored,)+ $($rare,)+
        }

        impl Field {
            /// A field's place here is its value as a number.
            pub const ALL: &[Self] = &[
                $(Self::$computed,)+ $(Self::$described,)+ $(Self::$process,)+
                $(Self::$stored,)+ $(Self::$rare,)+
            ];

            #[inline]
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$computed => $c_name,)+ $(Self::$described => $d_name,)+
                    $(Self::$process => $p_name,)+
                    $(Self::$stored => $s_name,)+ $(Self::$rare => $r_name,)+
                }
            }

            /// The name as it starts a member of a JSON object, behind another.
            #[inline]
            pub(crate) const fn json_key(self) -> &'static str {
                match self {
                    $(Self::$computed => concat!(",\"", $c_name, "\":"),)+
                    $(Self::$described => concat!(",\"", $d_name, "\":"),)+
                    $(Self::$process => concat!(",\"", $p_name, "\":"),)+
                    $(Self::$stored => concat!(",\"", $s_name, "\":"),)+
                    $(Self::$rare => concat!(",\"", $r_name, "\":"),)+
                }
            }

            #[inline]
            pub const fn of_type(self) -> Type {
                match self {
                    $(Self::$computed => Type::$c_type,)+ $(Self::$described => Type::$d_type,)+
                    $(Self::$process => Type::Name,)+
                    $(Self::$stored => Type::$s_type,)+ $(Self::$rare => Type::$r_type,)+
                }
            }

            /// Whether it lies in [`crate::Event::fields`].
            pub const fn is_stored(self) -> bool {
                matches!(self, $(Self::$stored)|+ | $(Self::$rare)|+)
            }

            /// Whether so few records have it that a table needs no column for it.
            pub const fn is_rare(self) -> bool {
                matches!(self, $(Self::$rare)|+)
            }
        }
    };
}

/// Gives the table to a macro. The expressions that read a field are used in `visit.rs`.
macro_rules! with_table {
    ($then:ident) => { $then! {
        computed |e| {
            Time "time" Time = Some(ValueRef::Time(e.time));
            Host "host" Word = word(&e.host.name);
            HostId "host_id" Word = word(&e.host.id);
            Boot "boot" Number = number(e.boot);
            Mono "mono" Number = number(e.mono);
            Origin "origin" Word = word(e.origin.name());
            Verified "verified" Flag = Some(ValueRef::Flag(e.verified));
            Cursor "cursor" Word = Some(ValueRef::Cursor(&e.cursor));
            Kind "kind" Word = word(e.kind.name());
            Event "event" Word = Some(e.name.as_str()).filter(|name| !name.is_empty()).and_then(word);
            Syscall "syscall" Word = e.call.as_ref().map(|call| match call.syscall() {
                Some(syscall) => ValueRef::Text(syscall.name.as_bytes()),
                None => ValueRef::UnknownCall(call.number),
            });
            Arch "arch" Word = e.call.as_ref().filter(|call| call.abi == Abi::Arm32).and(word("arm"));
            Args "args" Numbers = e.call.as_ref().map(|call| ValueRef::Numbers(call.args()));
            Flags "flags" Words = e.flags().map(|(flags, names)| ValueRef::Bits(flags, names));
            Ret "ret" Number = e.call.as_ref().and_then(|call| call.ret).map(ValueRef::Signed);
            Errno "errno" Word = e.call.as_ref().and_then(|call| word(names::errno(call.errno()?)?));
            CallId "call_id" Word = e.call.as_ref().map(|c| ValueRef::CallId(e.boot, e.tid, c.id));
            Pending "pending" Flag = mark(e.pending || e.call.as_ref().is_some_and(|call| call.pending));
            Op "op" Word = e.op.and_then(word);
            Path "path" Name = e.path().map(ValueRef::Text);
            Inode "inode" Number = found(e).and_then(|file| number(file.inode));
            Mode "mode" Word = found(e).map(|file| ValueRef::Octal(file.mode));
            OwnerUid "owner_uid" Number = found(e).and_then(|file| number(file.uid));
            OwnerGid "owner_gid" Number = found(e).and_then(|file| number(file.gid));
            Deleted "deleted" Flag = mark(e.file.as_ref().is_some_and(|file| file.deleted));
            InMemory "in_memory" Flag = mark(e.file.as_ref().is_some_and(|file| file.in_memory));
            Path2 "path2" Name = e.path2().map(ValueRef::Text);
            Proto "proto" Word = e.socket.as_ref().and_then(|socket| word(socket.proto?.name()));
            Local "local" Word = e.socket.as_ref().and_then(|s| end(&s.local, &s.vsock[0]));
            Remote "remote" Word = e.socket.as_ref().and_then(|s| end(&s.remote, &s.vsock[1]));
            Argv "argv" Texts = e.argv.as_deref().map(ValueRef::Texts);
            Message "message" Text = bytes(&e.message);
            Truncated "truncated" Flag = mark(e.truncated);
            TimeSuspect "time_suspect" Flag = mark(e.time_suspect);
            Spooled "spooled" Flag = mark(e.spooled);
            InDoubt "in_doubt" Flag = mark(e.in_doubt);
            Pid "pid" Number = e.pid().and_then(number);
            Tid "tid" Number = number(e.tid).filter(|_| e.tid != 0);
        }
        described |p| {
            Ppid "ppid" Number = number(p.ppid);
            Uid "uid" Number = number(p.uid);
            Euid "euid" Number = number(p.euid);
            Gid "gid" Number = number(p.gid);
            Egid "egid" Number = number(p.egid);
            Auid "auid" Number = p.auid.and_then(number);
            Session "session" Number = p.session.and_then(number);
            MountNamespace "mount_namespace" Number = p.mount_namespace.and_then(number);
            Capabilities "capabilities" Words =
                (p.capabilities != 0).then_some(ValueRef::Bits(p.capabilities, names::capabilities));
            Comm "comm" Name = Some(ValueRef::Text(&p.comm));
            Exe "exe" Name = p.exe_path().map(ValueRef::Text);
            ExeDeleted "exe_deleted" Flag = mark(p.exe.as_ref().is_some_and(|exe| exe.deleted));
            ExeInMemory "exe_in_memory" Flag = mark(p.exe.as_ref().is_some_and(|exe| exe.in_memory));
        }
        process {
            Cwd "cwd" = cwd;
            Root "root" = root;
            Tty "tty" = tty;
            User "user" = user;
            HostUser "host_user" = host_user;
            LoginUser "login_user" = login_user;
            Unit "unit" = unit;
            Cgroup "cgroup" = cgroup;
            Container "container" = container;
            ContainerName "container_name" = container_name;
            Image "image" = image;
            Pod "pod" = pod;
            Namespace "namespace" = namespace;
        }
        stored {
            // Of calls.
            Resolved "resolved" Text;
            Resolved2 "resolved2" Text;
            Mounted "mounted" Text;
            Mounted2 "mounted2" Text;
            Created "created" Flag;
            DeniedBy "denied_by" Word;
            Sha256 "sha256" Word;
            Interpreter "interpreter" Text;
            InterpreterSha256 "interpreter_sha256" Word;
            Env "env" Object;
            Child "child" Number;
            TargetPid "target_pid" Number;
            Key "key" Text;
            // Of the network.
            Sent "sent" Number;
            Received "received" Number;
            Error "error" Word;
            Question "question" Text;
            QuestionType "question_type" Number;
            Answers "answers" Texts;
            RemoteName "remote_name" Text;
            Rcode "rcode" Word;
            Unanswered "unanswered" Flag;
            // Of an application's lines.
            Line "line" Text;
            // Of logins.
            Operation "operation" Text;
            Account "account" Text;
            AccountId "account_id" Number;
            Address "address" Text;
            Terminal "terminal" Text;
            Command "command" Text;
            Result "result" Word;
            // Of any record.
            Lost "lost" Number;
            Redacted "redacted" Flag;
        }
        rare {
            // Of calls.
            AsGiven "as_given" Text;
            AsGiven2 "as_given2" Text;
            FakeRet "fake_ret" Number;
            Omitted "omitted" Flag;
            Thread "thread" Number;
            TargetTid "target_tid" Number;
            Target "target" Text;
            Source "source" Text;
            Filesystem "filesystem" Text;
            Module "module" Text;
            Groups "groups" Text;
            Name "name" Text;
            Resolve "resolve" Words;
            NewMode "new_mode" Word;
            Atime "atime" Word;
            Mtime "mtime" Word;
            NewTime "new_time" Word;
            Options "options" Text;
            Value "value" Text;
            Set "set" Words;
            Clear "clear" Words;
            BpfType "bpf_type" Word;
            BpfName "bpf_name" Text;
            Effective "effective" Words;
            Permitted "permitted" Words;
            Inheritable "inheritable" Words;
            Resource "resource" Word;
            Soft "soft" Word;
            Hard "hard" Word;
            // Of the network.
            Interface "interface" Number;
            // Of alerts, with `level` and `command_line`.
            Rule "rule" Word;
            RuleId "rule_id" Word;
            RuleName "rule_name" Word;
            Tags "tags" Words;
            Parents "parents" Texts;
            LoginAddress "login_address" Text;
            Correlated "correlated" Number;
            Repeats "repeats" Number;
            LastTime "last_time" Word;
            Others "others" Flag;
            Level "level" Word;
            // Of logins.
            AuditType "audit_type" Number;
            Service "service" Text;
            // Of the collector.
            Kernel "kernel" Text;
            Severity "severity" Word;
            Facility "facility" Number;
            Length "length" Number;
            Signal "signal" Word;
            Step "step" Number;
            SlowedUid "slowed_uid" Number;
            Action "action" Text;
            Hook "hook" Word;
            PolicySha256 "policy_sha256" Text;
            Programs "programs" Number;
            Role "role" Word;
            From "from" Number;
            To "to" Number;
            Place "place" Word;
            FromPath "from_path" Text;
            Taken "taken" Flag;
            Granularity "granularity" Word;
            Probes "probes" Number;
            Edges "edges" Number;
            Cause "cause" Text;
            Bytes "bytes" Number;
            // Of the monitor.
            DaemonSha256 "daemon_sha256" Word;
            SettingsSha256 "settings_sha256" Word;
            KernelSha256 "kernel_sha256" Word;
            InitramfsSha256 "initramfs_sha256" Word;
            CommandLineSha256 "command_line_sha256" Word;
            DeviceTreeSha256 "device_tree_sha256" Word;
            ModuleKeySha256 "module_key_sha256" Word;
            TpmCount "tpm_count" Number;
            CommandLine "command_line" Text;
            Settings "settings" Text;
            Cpus "cpus" Number;
            Weaknesses "weaknesses" Number;
            ImageVersion "image_version" Number;
            Since "since" Number;
            Restarts "restarts" Number;
            Access "access" Word;
            Pc "pc" Word;
            Cpu "cpu" Number;
            Device "device" Word;
            Segment "segment" Number;
            Offset "offset" Word;
            Function "function" Word;
            Status "status" Word;
            Syndrome "syndrome" Word;
            Count "count" Number;
            Symbol "symbol" Word;
            Writer "writer" Word;
            Old "old" Word;
            New "new" Word;
            Skipped "skipped" Number;
            // Of the daemon.
            Peer "peer" Text;
            Fingerprint "fingerprint" Word;
            Until "until" Number;
            Archived "archived" Number;
            AgeSeconds "age_seconds" Number;
            Reason "reason" Text;
            Epochs "epochs" Number;
            StoppedBoot "stopped_boot" Number;
            DumpedBoot "dumped_boot" Number;
            BytesLost "bytes_lost" Number;
            StoreFull "store_full" Number;
            Used "used" Number;
            Capacity "capacity" Number;
            LedgerRoom "ledger_room" Number;
            DiskCount "disk_count" Number;
            WhenFull "when_full" Word;
            // Of the external recorder.
            Version "version" Word;
            BootId "boot_id" Word;
            Expected "expected" Number;
            Found "found" Number;
            SilentSeconds "silent_seconds" Number;
            ShutDown "shut_down" Number;
            Ahead "ahead" Number;
            Behind "behind" Number;
        }
    }};
}
pub(crate) use with_table;

with_table!(define_fields);

impl Field {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|field| field.name() == name)
    }
}

/// The name of one of [`crate::Event::fields`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Listed(Field),
    /// The monitor and the daemon spell their names out, so a newer one can bring its own.
    Unlisted(Arc<str>),
}

impl Key {
    /// For a name from a note. One that is taken, or would need an escape, starts with `note_`.
    pub fn of_note(name: &str) -> Self {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '_';
        match Field::from_name(name) {
            Some(field) if field.is_stored() => Self::Listed(field),
            None if name.chars().all(is_plain) => Self::Unlisted(name.into()),
            _ => Self::Unlisted(format!("note_{}", name.replace(|c| !is_plain(c), "_")).into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Listed(field) => field.name(),
            Self::Unlisted(name) => name,
        }
    }
}
