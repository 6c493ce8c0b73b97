// SPDX-License-Identifier: GPL-2.0
/* Finds the GIC's registers, in ACPI's MADT or in the device tree. */
#include <linux/acpi.h>
#include <linux/io.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/sizes.h>

#include "hostile.h"

static void __iomem *map_entry(const struct acpi_subtable_header *entry, enum gic_part part)
{
	const struct acpi_madt_generic_distributor *distributor = (const void *)entry;
	const struct acpi_madt_generic_redistributor *region = (const void *)entry;
	const struct acpi_madt_generic_translator *its = (const void *)entry;

	if (part == GIC_DISTRIBUTOR && entry->type == ACPI_MADT_TYPE_GENERIC_DISTRIBUTOR)
		return ioremap(distributor->base_address, SZ_64K);
	if (part == GIC_REDISTRIBUTORS && entry->type == ACPI_MADT_TYPE_GENERIC_REDISTRIBUTOR)
		return ioremap(region->base_address, region->length);
	if (part == GIC_ITS && entry->type == ACPI_MADT_TYPE_GENERIC_TRANSLATOR)
		return ioremap(its->base_address, SZ_64K);
	return NULL;
}

static void __iomem *map_by_acpi(enum gic_part part)
{
	const struct acpi_subtable_header *entry;
	struct acpi_table_header *madt;
	void __iomem *registers = NULL;

	if (ACPI_FAILURE(acpi_get_table(ACPI_SIG_MADT, 0, &madt)))
		return NULL;
	for (u32 at = sizeof(struct acpi_table_madt); at < madt->length && !registers;
	     at += entry->length) {
		entry = (const void *)madt + at;
		registers = map_entry(entry, part);
	}
	acpi_put_table(madt);
	return registers;
}

void __iomem *map_gic(enum gic_part part)
{
	const char *compatible = part == GIC_ITS ? "arm,gic-v3-its" : "arm,gic-v3";
	struct device_node *node __free(device_node) =
		of_find_compatible_node(NULL, NULL, compatible);

	return acpi_disabled ? of_iomap(node, part == GIC_REDISTRIBUTORS) : map_by_acpi(part);
}
