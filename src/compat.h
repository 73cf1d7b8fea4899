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
#define compat_is_zone_abbreviation(position, word, type)                                          \
	(DecodeTimezoneAbbrev(position, word, type, &(int){0}, &(pg_tz *){0},                          \
						  &(DateTimeErrorExtra){0}) != 0 ||                                        \
	 *(type) != UNKNOWN_FIELD)
#else
#define compat_make_range(type, lower, upper) make_range(type, lower, upper, false)
#define compat_decode_datetime(...) DecodeDateTime(__VA_ARGS__)
#define compat_is_zone_abbreviation(position, word, type)                                          \
	(DecodeTimezoneAbbrev(position, word, &(int){0}, &(pg_tz *){0}) != UNKNOWN_FIELD)
#endif

/* Markers and validation */

/* Statements */

/* Catalog and runner */

#endif
