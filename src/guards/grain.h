/*
 * grain.h
 *		How finely a value tells the time.
 */
#ifndef BACKFILL_GRAIN_H
#define BACKFILL_GRAIN_H

#include "guards/script_use.h"
#include "markers/markers.h"

/* From fine to coarse. */
typedef enum Grain
{
	GRAIN_INSTANT, /* or not known to be coarser */
	GRAIN_SECOND,
	GRAIN_MINUTE,
	GRAIN_HOUR,
	GRAIN_DAY,
	GRAIN_WEEK,
	GRAIN_MONTH,
	GRAIN_QUARTER,
	GRAIN_YEAR
} Grain;

extern const char *grain_name(Grain grain);

/* The least and the most that one such unit lasts, in microseconds, clock changes included. */
extern int64 grain_shortest(Grain grain);
extern int64 grain_longest(Grain grain);

extern Grain grain_of_builtin(Builtin builtin);

/* Of the first argument of date_trunc or extract, and of a format of to_char. */
extern Grain grain_of_field(const char *field);
extern Grain grain_of_format(const char *format);

/* Does a marker of this grain leave out a part of some interval? */
extern bool grain_is_too_fine(Grain grain, const ScriptUse *use);

/* Does some interval start or end inside such a unit? */
extern bool grain_is_cut(Grain grain, const ScriptUse *use);

/* Do several intervals have the same value at this grain? */
extern bool grain_is_shared(Grain grain, const ScriptUse *use);

#endif
