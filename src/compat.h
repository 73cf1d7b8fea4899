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

/* Markers and validation */

/* Statements */

/* Catalog and runner */

#endif
