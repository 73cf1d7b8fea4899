/*
 * builtins.h
 *		The names, types and values of the built-in markers.
 */
#ifndef BACKFILL_BUILTINS_H
#define BACKFILL_BUILTINS_H

#include "pgtime.h"

#include "markers/markers.h"

/* All that the values depend on. */
typedef struct BuiltinInputs
{
	RunValues run;
	RowCounts counts;
	pg_tz *zone;
} BuiltinInputs;

extern const char *builtin_name(Builtin builtin);

/* UNKNOWNOID for those that are shown as text. */
extern Oid builtin_type(Builtin builtin);

/* The narrowest scope that has it. */
extern MarkerScope builtin_scope(Builtin builtin);

/* Does its value come from the interval? */
extern bool builtin_is_time(Builtin builtin);

/* False for a time in a run that has no interval. Asking for its value is then an error. */
extern bool builtin_has_value(Builtin builtin, const BuiltinInputs *inputs);

/* The value, of builtin_type(); for UNKNOWNOID a C string. */
extern NullableDatum builtin_value(Builtin builtin, const BuiltinInputs *inputs);

/* The value as text that reads the same under every DateStyle, or NULL. */
extern const char *builtin_text(Builtin builtin, const BuiltinInputs *inputs);

#endif
