/*
 * Passes TPM commands from standard input to QEMU's TPM, and its responses back, as the "cmd"
 * interface of tpm2-tools wants. Debian's arm64 kernels have drivers for the TPMs of real servers,
 * and none for this one.
 */
#include <endian.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#include "must.h"

enum { REGISTERS = 0xc000000, ACCESS = 0, STS = 0x18, DATA_FIFO = 0x24 };
enum { REQUEST_USE = 0x02, DATA_AVAIL = 0x10, GO = 0x20, COMMAND_READY = 0x40 };

int main(void)
{
	int memory = must(open("/dev/mem", O_RDWR | O_SYNC));
	volatile uint8_t *tpm = (void *)must(
		mmap(NULL, 0x1000, PROT_READ | PROT_WRITE, MAP_SHARED, memory, REGISTERS));
	struct __attribute__((packed)) {
		uint16_t tag;
		uint32_t size;
	} header;

	tpm[ACCESS] = REQUEST_USE;
	while (fread(&header, sizeof(header), 1, stdin) == 1) {
		while (!(tpm[STS] & COMMAND_READY))
			tpm[STS] = COMMAND_READY;
		for (size_t i = 0; i < be32toh(header.size); i++)
			tpm[DATA_FIFO] = i < sizeof(header) ? ((uint8_t *)&header)[i] : getchar();
		tpm[STS] = GO;
		while (!(tpm[STS] & DATA_AVAIL))
			;
		while (tpm[STS] & DATA_AVAIL)
			putchar(tpm[DATA_FIFO]);
		fflush(stdout);
	}
	return 0;
}
