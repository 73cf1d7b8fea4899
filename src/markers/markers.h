/*
 * markers.h
 *		Markers (:name and {{ name }}) as the parameters of users' SQL.
 *
 * The order of use is:
 *
 *		set = markers_create(params, splitting);		once for a script
 *		text = markers_replace(set, sql, scope);		once for its SQL and for each check
 *		... parse text->sql, analyse with markers_parser_setup and the set ...
 *
 *		markers_bind(set, values);						for each run
 *		previous = markers_make_current(set);
 *		PG_TRY();
 *			... execute the statements with markers_param_list(set) ...
 *			markers_bind_counts(set, &counts);
 *			... execute the checks with a new markers_param_list(set) ...
 *		PG_FINALLY();
 *			markers_make_current(previous);
 */
#ifndef BACKFILL_MARKERS_H
#define BACKFILL_MARKERS_H

#include "nodes/params.h"
#include "parser/parse_node.h"

#include "markers/position.h"
#include "markers/tokens.h"
#include "markers/values.h"
#include "split/piece.h"

/* The most SQL that an asset may have, in bytes. */
#define MAX_SQL_BYTES ((size_t) 1024 * 1024)

/* The built-in values. Those of the interval come first, and those of checks last. */
typedef enum Builtin
{
	BUILTIN_INTERVAL_START,
	BUILTIN_INTERVAL_END,
	BUILTIN_DATE,
	BUILTIN_YEAR,
	BUILTIN_MONTH,
	BUILTIN_DAY,
	BUILTIN_HOUR,
	BUILTIN_MINUTE,
	BUILTIN_ISO_WEEKDAY,
	BUILTIN_IS_WEEKDAY,
	BUILTIN_TIMESTAMP_MS,
	BUILTIN_ISO_DATE,
	BUILTIN_ISO_DATETIME,
	BUILTIN_START_DATE,
	BUILTIN_START_DATE_NODASH,
	BUILTIN_START_DATETIME,
	BUILTIN_START_TIMESTAMP,
	BUILTIN_END_DATE,
	BUILTIN_END_DATE_NODASH,
	BUILTIN_END_DATETIME,
	BUILTIN_END_TIMESTAMP,
	BUILTIN_BACKFILL_ID,
	BUILTIN_RUN_ID,
	BUILTIN_PIPELINE,
	BUILTIN_ASSET,
	BUILTIN_ROWS_INSERTED,
	BUILTIN_ROWS_UPDATED,
	BUILTIN_ROWS_DELETED,
	BUILTIN_ROWS_UNCHANGED,
	BUILTIN_NONE /* a field, or a constant from params; also the number of built-in values */
} Builtin;

/* The markers that come from a run's keys or values (fields.c). */
typedef enum FieldKind
{
	FIELD_NONE,
	FIELD_VALUE, /* a column of for_each */
	FIELD_KEY_START,
	FIELD_KEY_END,
	FIELD_IN_BATCH, /* has no $n, but is written with those that follow */
	FIELD_AFTER,    /* a column of the batch's lower bound, which is exclusive */
	FIELD_UNTIL,    /* of its upper one, which is inclusive */
	FIELD_OPEN_START,
	FIELD_OPEN_END,
	FIELD_IN_RUN, /* always true, but false where SQL is only analyzed */
	FIELD_SAME    /* both bounds have the same value in that column */
} FieldKind;

/* What a $n stands for. */
typedef struct Marker
{
	const char *name;
	Builtin builtin;  /* for a params entry that is a reference, what it refers to */
	bool from_params; /* defined by params */
	Oid type;         /* UNKNOWNOID if text-valued: it takes the type that its place needs */
	const char *text; /* a constant's value as text, or NULL for null */
	Datum value;      /* a constant's value, unless it is text-valued */
	FieldKind field;
	int column; /* of a field, from 0 */
} Marker;

/* Which built-in markers a text may use. Each scope includes those before it. */
typedef enum MarkerScope
{
	MARKER_SCOPE_NO_RUN, /* none: only constants from params */
	MARKER_SCOPE_RUN,
	MARKER_SCOPE_CHECK /* :rows_* too */
} MarkerScope;

/* The markers of one script, and their values in the run at hand. */
typedef struct MarkerSet MarkerSet;

/* One place where a marker was replaced: byte offsets in the user's text and in ours. */
typedef struct MarkerUse
{
	int number; /* the n of $n */
	int source_start;
	int source_end;
	int start;
	int end;
} MarkerUse;

typedef struct MarkedText
{
	MarkerSet *set;
	const char *source; /* as the user wrote it */
	const char *sql;    /* with $n for each marker, and no byte-order mark */
	Tokens *tokens;     /* of sql */
	int use_count;
	MarkerUse *uses; /* in order */
} MarkedText;

/* Refuses bad params. Either may be NULL. The set lives in the current memory context. */
extern MarkerSet *markers_create(Jsonb *params, Jsonb *splitting);
extern const Splitting *markers_splitting(const MarkerSet *set);

/*
 * Replace each marker with $n, and DATE '{{ x }}' with CAST($n AS DATE). A marker has the same n
 * in every text of the set, so fragments can be copied and repeated freely. Refuses unknown names,
 * other template syntax, over-long text and the user's own $n. (Those are left alone in PREPARE and
 * CREATE FUNCTION or PROCEDURE, where markers are refused instead.)
 */
extern MarkedText *markers_replace(MarkerSet *set, const char *source, MarkerScope scope);

/* Refuse more than MAX_SQL_BYTES. */
extern void markers_check_length(size_t bytes);

/* The greatest n of a $n that stands for a marker. */
extern int markers_count(const MarkerSet *set);

/* The marker that $n stands for, or NULL. */
extern const Marker *markers_get(const MarkerSet *set, int number);

/* Does its value come from the interval, directly or through params? */
extern bool marker_is_time(const Marker *marker);

/*
 * Does text->sql have, between these byte offsets, a text-valued marker that changes from run to
 * run? Analysis turns those into constants, so such a statement cannot keep its plan.
 */
extern bool markers_need_analysis_per_run(const MarkedText *text, int start, int end);

/* A ParserSetupHook whose argument is the set. Call markers_bind before anything is analysed. */
extern void markers_parser_setup(ParseState *pstate, void *set);

/*
 * Start a run. The values are copied, though not their strings, and the TimeZone is noted, so that
 * a SET LOCAL in the script moves no marker. :rows_* are NULL until markers_bind_counts. If
 * the run has no interval, a time marker in any text of the set is refused.
 */
extern void markers_bind(MarkerSet *set, const RunValues *values);
extern void markers_bind_counts(MarkerSet *set, const RowCounts *counts);

/* The bound values of the markers in use, in the current memory context, with the setup hook. */
extern ParamListInfo markers_param_list(MarkerSet *set);

/* The bound value of $n as text, or NULL for null. */
extern const char *markers_value_text(const MarkerSet *set, int number);

/*
 * Make backfill_param read this set, or none. Returns the one before, to be put back in
 * PG_FINALLY. Deferred triggers see the values only if they are fired before that.
 */
extern MarkerSet *markers_make_current(MarkerSet *set);

#define PARAM_FUNCTION "backfill_param"

/* What backfill_param returns. With missing_ok, NULL for a name that is unknown or has no value. */
extern const char *markers_current_value(const char *name, bool missing_ok);

/* The index of the first use that ends after this offset in text->sql; text->use_count if none. */
extern int markers_first_use(const MarkedText *text, int offset);

/* The use that covers this offset in text->sql, or NULL. */
extern const MarkerUse *markers_use_at(const MarkedText *text, int offset);

/* The marker as the user wrote it there. */
extern char *markers_spelling(const MarkedText *text, const MarkerUse *use);

/* A byte offset in text->sql as one in text->source. */
extern int markers_source_offset(const MarkedText *text, int offset);

/* For use in ereport(): point at the user's text, given a byte offset in text->sql, or -1. */
extern int markers_errposition(const MarkedText *text, int offset);

/* Raise the error for a marker that stands where PostgreSQL takes no parameter. */
extern void markers_refuse_place(const MarkedText *text, const MarkerUse *use);

/*
 * Between push and pop, an error that has a position in "sql", whether raised directly or through
 * SPI, is made to point into the user's text, and a syntax error at a $n names the marker. "sql" is
 * what the server is given. "map" turns offsets in it into offsets in text->sql, and may be NULL
 * if they are the same. The struct belongs on the stack; an error needs no pop.
 */
typedef struct MarkedErrorContext
{
	ErrorContextCallback callback;
	const MarkedText *text;
	const char *sql;
	OffsetMap map;
	const void *map_arg;
} MarkedErrorContext;

extern void markers_push_error_context(MarkedErrorContext *context, const MarkedText *text,
									   const char *sql, OffsetMap map, const void *map_arg);
extern void markers_pop_error_context(const MarkedErrorContext *context);

#endif
