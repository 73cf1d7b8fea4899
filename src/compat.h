/*
 * compat.h
 *		Every difference between the supported server versions.
 */
#ifndef BACKFILL_COMPAT_H
#define BACKFILL_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "backfill needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Calendar */

#if PG_VERSION_NUM >= 160000
#define compat_make_range(type, lower, upper) make_range(type, lower, upper, false, NULL)
#define compat_decode_datetime(...) DecodeDateTime(__VA_ARGS__, &(DateTimeErrorExtra){0})
#else
#define compat_make_range(type, lower, upper) make_range(type, lower, upper, false)
#define compat_decode_datetime(...) DecodeDateTime(__VA_ARGS__)
#endif

/* Markers and validation */

/* Statements */

/* Catalog and runner */

#endif
