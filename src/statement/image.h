/*
 * image.h
 *		Comparing and hashing values by their bytes, whether or not they are compressed.
 *
 * These are for values that are passed by reference and are not null. They leak what they fetch
 * or decompress.
 */
#ifndef BACKFILL_IMAGE_H
#define BACKFILL_IMAGE_H

#include "common/hashfn.h"
#include "fmgr.h"
#include "utils/datum.h"

#include "compat.h"

/* Values that are stored alike, even as pointers, need not be fetched or decompressed. */
static inline bool
image_is_same(Datum a, Datum b, int length)
{
	const char *x = DatumGetPointer(a);
	const char *y = DatumGetPointer(b);

	return (length == -1 && VARSIZE_ANY(x) == VARSIZE_ANY(y) &&
			memcmp(x, y, VARSIZE_ANY(x)) == 0) ||
		   datum_image_eq(a, b, false, length);
}

/* The server's datum_image_hash has 32 bits, which would often collide in a large table. */
static pg_attribute_always_inline uint64
image_hash(Datum value, int length, uint64 seed)
{
	const struct varlena *plain;

	if (length != -1)
		return hash_bytes_extended((const unsigned char *) DatumGetPointer(value),
								   (int) datumGetSize(value, false, length), seed);
	plain = PG_DETOAST_DATUM_PACKED(value);
	return hash_bytes_extended((const unsigned char *) VARDATA_ANY(plain),
							   (int) VARSIZE_ANY_EXHDR(plain), seed);
}

#endif
