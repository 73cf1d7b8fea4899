/*
 * evaluate.c
 *		From limits to ranges of positions, with one run's values.
 *
 * Times and integers are their own positions. Fractions and texts are too many for that, so an even
 * position is one exact value, and an odd one stands for all the values between its neighbours.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "markers/builtins.h"
#include "reach/limits.h"
#include "subtransaction.h"

/* Positions beyond this count as open, so that no arithmetic on them overflows. */
#define FARTHEST (INT64CONST(1) << 61)
#define TEXT_DIGITS 17
#define MOST_SAMPLES 800

typedef struct Evaluation
{
	Extent *extent;
	BuiltinInputs inputs;
	ExprContext context;
} Evaluation;

Line
line_of(Oid type)
{
	switch (type)
	{
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return LINE_TEXT;
		case NUMERICOID:
		case FLOAT8OID:
			return LINE_FRACTION;
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return LINE_INTEGER;
		case DATEOID:
			return LINE_DATE;
		case TIMESTAMPOID:
			return LINE_LOCAL;
		case TIMESTAMPTZOID:
			return LINE_INSTANT;
		default:
			return LINE_NONE;
	}
}

/* Texts of one format, such as 2025-03-08, sort as their digits do. Words do not. */
static int64
position_of_text(const char *text)
{
	int64 position = 0;
	int digits = 0;
	bool is_cut = false;

	for (const char *at = text; *at != '\0'; at++)
	{
		if (isdigit((unsigned char) *at) && digits++ < TEXT_DIGITS)
			position = position * 10 + (*at - '0');
		else if (isdigit((unsigned char) *at))
			is_cut |= *at != '0';
		else if (strchr(" -+/:._TWQZ", *at) == NULL)
			return FARTHEST;
	}
	while (digits++ < TEXT_DIGITS)
		position *= 10;
	return 2 * position + (is_cut ? 1 : 0);
}

static int64
position_of_stored(Datum value, Oid type)
{
	double thousandths;

	if (line_of(type) == LINE_TEXT)
		return position_of_text(TextDatumGetCString(value));
	if (type == INT2OID)
		return DatumGetInt16(value);
	if (type == INT4OID || type == DATEOID)
		return DatumGetInt32(value);
	if (line_of(type) != LINE_FRACTION)
		return DatumGetInt64(value);
	if (type == NUMERICOID)
		value = DirectFunctionCall1(numeric_float8_no_overflow, value);
	thousandths = DatumGetFloat8(value) * FRACTION_UNIT / 2;
	if (!(fabs(thousandths) < (double) FARTHEST))
		return FARTHEST;
	return 2 * (int64) floor(thousandths) + (thousandths > floor(thousandths) ? 1 : 0);
}

/* A text that an expression makes of a time has its digits in order only under the ISO style. */
int64
position_of(Datum value, Oid type)
{
	return line_of(type) == LINE_TEXT && DateStyle != USE_ISO_DATES
			   ? FARTHEST
			   : position_of_stored(value, type);
}

Range
range_of_stored(Datum value, Oid type)
{
	int64 position = position_of_stored(value, type);

	return line_of(type) < LINE_INTEGER && position == FARTHEST ? RANGE_ALL
																: (Range){position, position};
}

Datum
value_at(int64 position, Oid type)
{
	Assert(line_of(type) >= LINE_INTEGER);
	if (type == INT2OID)
		return Int16GetDatum((int16) Max(Min(position, PG_INT16_MAX), PG_INT16_MIN));
	if (type == INT4OID || type == DATEOID)
		return Int32GetDatum((int32) Max(Min(position, PG_INT32_MAX), PG_INT32_MIN));
	return Int64GetDatum(position);
}

static bool
is_open(int64 position)
{
	return position <= -FARTHEST || position >= FARTHEST;
}

/* The nth time after this one at which a clock could change, or before it if n is negative. */
int64
half_hour_beside(int64 time, int n)
{
	int64 past = (time % HALF_HOUR + HALF_HOUR) % HALF_HOUR;

	return time - past + (n < 0 && past > 0 ? n + 1 : n) * HALF_HOUR;
}

static void
set_param(Evaluation *evaluation, int number, Oid type, Datum value)
{
	evaluation->context.ecxt_param_list_info->params[number - 1] =
		(ParamExternData){.value = value, .ptype = type};
}

static bool
bind_markers(Node *node, void *arg)
{
	Evaluation *evaluation = arg;
	const Param *param = (const Param *) node;

	if (node == NULL || !IsA(node, Param) || param->paramid == ARGUMENT_PARAM)
		return expression_tree_walker(node, bind_markers, arg);
	if (evaluation->context.ecxt_param_list_info->params[param->paramid - 1].ptype == InvalidOid)
		set_param(
			evaluation, param->paramid, param->paramtype,
			param->paramtype == TEXTOID
				? CStringGetTextDatum(builtin_text(BUILTIN_OF(param->paramid), &evaluation->inputs))
				: builtin_value(BUILTIN_OF(param->paramid), &evaluation->inputs).value);
	return false;
}

/* The position of the limit's expression, or "otherwise" if it has none. */
static int64
compute(Evaluation *evaluation, RowLimit *limit, int64 otherwise)
{
	bool isnull;
	Datum value = ExecEvalExpr(limit->state, &evaluation->context, &isnull);
	int64 position = isnull ? FARTHEST : position_of(value, exprType(limit->expr));

	return is_open(position) ? otherwise : position;
}

/* The same for a function, at a position of its argument. */
static int64
apply(Evaluation *evaluation, RowLimit *limit, int64 argument, int64 otherwise)
{
	Oid type =
		limit->kind == LIMIT_PREIMAGE ? limit->type : ((RowLimit *) linitial(limit->parts))->type;

	if (is_open(argument))
		return otherwise;
	set_param(evaluation, ARGUMENT_PARAM, type, value_at(argument, type));
	return compute(evaluation, limit, otherwise);
}

/*
 * The last argument at which a monotonic function is below "wanted", or "otherwise". The answer is
 * usually at an end of the run's interval, so the search starts there and doubles its steps.
 */
static int64
last_below(Evaluation *evaluation, RowLimit *limit, int64 wanted, TimestampTz near, int64 otherwise)
{
	Line line = line_of(limit->type);
	int64 high = line == LINE_INTEGER ? 0 : line == LINE_DATE ? near / USECS_PER_DAY : near;
	int64 low = high - 1;

	for (int64 step = 1; apply(evaluation, limit, high, PG_INT64_MAX) < wanted; step *= 2)
	{
		low = high;
		high += step;
	}
	for (int64 step = 1; apply(evaluation, limit, low, PG_INT64_MIN) >= wanted; step *= 2)
	{
		high = low;
		low -= step;
	}
	if (is_open(low) || is_open(high))
		return otherwise;
	while (high - low > 1)
	{
		int64 middle = low + (high - low) / 2;

		if (apply(evaluation, limit, middle, PG_INT64_MAX) < wanted)
			low = middle;
		else
			high = middle;
	}
	return low;
}

/* A function of local times steps back when the clock does: look just before and after that. */
static Range
image(Evaluation *evaluation, RowLimit *limit, Range part)
{
	bool has_clock = line_of(((RowLimit *) linitial(limit->parts))->type) >= LINE_LOCAL;
	Range range = {apply(evaluation, limit, part.low, PG_INT64_MIN),
				   apply(evaluation, limit, part.high, PG_INT64_MAX)};

	for (int n = 1; has_clock && n <= 2; n++)
	{
		int64 after = is_open(part.low) ? PG_INT64_MAX : half_hour_beside(part.low, n);
		int64 before = is_open(part.high) ? PG_INT64_MIN : half_hour_beside(part.high + 1, -n);
		int64 low = after <= part.high ? apply(evaluation, limit, after, PG_INT64_MIN) : range.low;
		int64 high =
			before > part.low ? apply(evaluation, limit, before - 1, PG_INT64_MAX) : range.high;

		range = (Range){Min(range.low, low), Max(range.high, high)};
	}
	return part.low <= part.high && range.low > range.high ? RANGE_ALL : range;
}

/* Where the clock goes back, a function of local times passes the same value twice. */
static Range
preimage(Evaluation *evaluation, RowLimit *limit, Range part)
{
	const Slice *slice = &evaluation->extent->slice;
	Range found = RANGE_ALL;
	Range range;

	if (!is_open(part.low))
		found.low = last_below(evaluation, limit, part.low, slice->start, PG_INT64_MIN);
	if (!is_open(found.low))
		found.low++;
	if (!is_open(part.high))
		found.high = last_below(evaluation, limit, part.high + 1, slice->end, PG_INT64_MAX);
	range = found;
	for (int64 by = HALF_HOUR; line_of(limit->type) >= LINE_LOCAL && by <= USECS_PER_HOUR; by *= 2)
	{
		if (!is_open(found.low) && apply(evaluation, limit, found.low - by, FARTHEST) >= part.low)
			range.low = found.low - by;
		if (!is_open(found.high) &&
			apply(evaluation, limit, found.high + by, -FARTHEST) <= part.high)
			range.high = found.high + by;
	}
	return range;
}

static Range
sample(Evaluation *evaluation, RowLimit *limit, Range part)
{
	Line line = line_of(((RowLimit *) linitial(limit->parts))->type);
	int64 step = line >= LINE_LOCAL && limit->strategy != 0 ? USECS_PER_HOUR : 1;
	Range range = {PG_INT64_MAX, PG_INT64_MIN};

	if (is_open(part.low) || is_open(part.high) || (part.high - part.low) / step > MOST_SAMPLES)
		return RANGE_ALL;
	for (int64 at = part.low; at < part.high + step; at += step)
	{
		int64 position = apply(evaluation, limit, Min(at, part.high), FARTHEST);

		if (is_open(position))
			return RANGE_ALL;
		range = (Range){Min(range.low, position), Max(range.high, position)};
	}
	return range;
}

/* The nearest position on one side of this one that a value other than its own can have. */
static int64
beside(const RowLimit *limit, int64 position, int side)
{
	bool is_exact = line_of(limit->type) >= LINE_INTEGER || position % 2 == 0;

	return is_exact && !is_open(position) ? position + side : position;
}

static Range
compare(const RowLimit *limit, Range other)
{
	if (limit->strategy == BTLessStrategyNumber)
		return (Range){PG_INT64_MIN, beside(limit, other.high, -1)};
	if (limit->strategy == BTGreaterStrategyNumber)
		return (Range){beside(limit, other.low, 1), PG_INT64_MAX};
	return (Range){limit->strategy == BTLessEqualStrategyNumber ? PG_INT64_MIN : other.low,
				   limit->strategy == BTGreaterEqualStrategyNumber ? PG_INT64_MAX : other.high};
}

static Range
apply_limit(Evaluation *evaluation, RowLimit *limit, Range part)
{
	int64 position;

	switch (limit->kind)
	{
		case LIMIT_VALUE:
			position = compute(evaluation, limit, PG_INT64_MIN);
			return is_open(position) ? RANGE_ALL : (Range){position, position};
		case LIMIT_COMPARE:
			return compare(limit, part);
		case LIMIT_IMAGE:
			return image(evaluation, limit, part);
		case LIMIT_PREIMAGE:
			return preimage(evaluation, limit, part);
		case LIMIT_SAMPLED:
			return sample(evaluation, limit, part);
		default:
			return part;
	}
}

static Range
evaluate(Evaluation *evaluation, RowLimit *limit)
{
	Range range = RANGE_ALL;
	ListCell *cell;

	check_stack_depth();
	foreach (cell, limit->parts)
	{
		Range part = evaluate(evaluation, lfirst(cell));

		if (limit->kind == LIMIT_ANY && cell != list_head(limit->parts))
			range = (Range){Min(range.low, part.low), Max(range.high, part.high)};
		else
			range = (Range){Max(range.low, part.low), Min(range.high, part.high)};
	}
	if (limit->expr != NULL && limit->state == NULL)
	{
		MemoryContext previous;

		/* If it fails, as for a function that is gone, it must not leak for each run. */
		ExecInitExpr((Expr *) limit->expr, NULL);
		previous = MemoryContextSwitchTo(GetMemoryChunkContext(limit));
		limit->state = ExecInitExpr((Expr *) limit->expr, NULL);
		MemoryContextSwitchTo(previous);
	}
	bind_markers(limit->expr, evaluation);
	return apply_limit(evaluation, limit, range);
}

static void
evaluate_accesses(void *arg)
{
	Evaluation *evaluation = arg;
	ParamListInfo params = makeParamList(ARGUMENT_PARAM);
	ListCell *access;
	ListCell *cell;

	memset(params->params, 0, ARGUMENT_PARAM * sizeof(ParamExternData));
	evaluation->context = (ExprContext){.type = T_ExprContext,
										.ecxt_per_query_memory = CurrentMemoryContext,
										.ecxt_per_tuple_memory = CurrentMemoryContext,
										.ecxt_param_list_info = params};
	foreach (access, evaluation->extent->accesses)
	{
		foreach (cell, ((Access *) lfirst(access))->dimensions)
			evaluation->extent->ranges[foreach_current_index(access)][foreach_current_index(cell)] =
				evaluate(evaluation, ((Dimension *) lfirst(cell))->limit);
	}
}

/* Functions that are not written in C need a snapshot, even if they read no table. */
static void
evaluate_with_snapshot(void *evaluation)
{
	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	evaluate_accesses(evaluation);
	PopActiveSnapshot();
}

/* An error, as from 1 / (:day - 8) on the 8th, leaves the remaining ranges open. */
Extent *
accesses_extent(const List *accesses, const Slice *slice)
{
	Extent *extent = palloc(sizeof(Extent));
	Evaluation evaluation = {.extent = extent,
							 .inputs = {.run.slice = *slice, .zone = session_timezone}};
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch;
	bool is_plain = true;
	int limits = 0;
	ListCell *cell;

	*extent = (Extent){accesses, *slice, palloc(list_length(accesses) * sizeof(Range *))};
	foreach (cell, accesses)
	{
		const List *dimensions = ((Access *) lfirst(cell))->dimensions;
		int count = list_length(dimensions);
		Range *ranges = extent->ranges[foreach_current_index(cell)] = palloc(count * sizeof(Range));

		for (int i = 0; i < count; i++)
		{
			const RowLimit *limit = ((Dimension *) list_nth(dimensions, i))->limit;

			ranges[i] = RANGE_ALL;
			if (limit->kind == LIMIT_MARK && limit->strategy < slice->mark_count)
				ranges[i] = (Range){slice->marks[limit->strategy], slice->marks[limit->strategy]};
			is_plain &= limit->is_plain;
		}
		limits += count;
	}
	if (limits == 0 || !slice->has_interval)
		return extent;
	scratch = AllocSetContextCreate(caller, "backfill extent", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	if (is_plain)
		evaluate_accesses(&evaluation);
	else
		(void) subtransaction_try(evaluate_with_snapshot, &evaluation, SUBTRANSACTION_KEEP);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return extent;
}

Extent *
reach_extent(Reach *reach, const Slice *slice)
{
	return accesses_extent(reach->accesses, slice);
}

Range
limit_range(RowLimit *limit, const Slice *slice)
{
	Dimension dimension = {.limit = limit};
	Access access = {.dimensions = list_make1(&dimension)};

	return accesses_extent(list_make1(&access), slice)->ranges[0][0];
}
