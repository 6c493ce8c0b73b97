/* A 32-bit Arm program. On arm64 its call numbers mean other calls. */
	.global	_start
_start:
	mov	r7, #20		/* getpid */
	svc	#0
	adr	r0, path
	mov	r1, #0
	mov	r7, #5		/* open */
	svc	#0
	mov	r0, #0
	mov	r7, #248	/* exit_group */
	svc	#0
path:
	.asciz	"/tmp/absent-32"
