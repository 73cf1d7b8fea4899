/*
 * version.h
 *		Whether this library fits the extension's schema in the current database.
 */
#ifndef BACKFILL_VERSION_H
#define BACKFILL_VERSION_H

#define VERSION_UPDATE_HINT                                                                        \
	"Run ALTER EXTENSION backfill UPDATE as a superuser, from a new connection."

/* Everything here needs a transaction. */
extern bool version_schema_fits(void);

/* At this level, say that it does not fit and what to do. */
extern void version_report_mismatch(int level);

/* Raise that as an error unless it fits, and hold updates off until the transaction ends. */
extern void version_require_schema(void);

#endif
