// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The module is one translation unit. DKMS builds it on the host at each kernel update, and most of
 * that time goes into the kernel's headers, which are thus read once. main.c says what it does.
 */
#include "monitor.c"
#include "device.c"
#include "lane.c"
#include "seal.c"
#include "worker.c"
#include "hold.c"
#include "reach.c"
#include "paths.c"
#include "files.c"
#include "threads.c"
#include "users.c"
#include "calls.c"
#include "subjects.c"
#include "code.c"
#include "hashes.c"
#include "messages.c"
#include "net.c"
#include "uring.c"
#include "system.c"
#include "protect.c"
#include "watch.c"
#include "trace.c"
#include "main.c"
