/*
 * pieces.c
 *		The private SQL functions for work that is split by key or by value.
 *
 * sql/private/51_split.sql declares them. All but the label act as the role that they are given.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "api/acting.h"
#include "api/arguments.h"
#include "api/pieces.h"
#include "api/results.h"
#include "split/keys.h"
#include "split/label.h"
#include "statement/batch_condition.h"
#include "statement/for_each.h"
#include "statement/target.h"
#include "subtransaction.h"

PG_FUNCTION_INFO_V1(backfill_label);
PG_FUNCTION_INFO_V1(backfill_with_batch_condition);
PG_FUNCTION_INFO_V1(backfill_draw_batches);
PG_FUNCTION_INFO_V1(backfill_read_each);

Datum
backfill_label(PG_FUNCTION_ARGS)
{
	Splitting splitting = splitting_from_jsonb(jsonb_argument(fcinfo, 0));
	Piece piece = piece_from_jsonb(jsonb_argument(fcinfo, 1));
	Span interval;

	if (PG_ARGISNULL(2) || PG_ARGISNULL(3))
		PG_RETURN_TEXT_P(cstring_to_text(label_of_piece(&splitting, &piece)));
	interval = (Span){PG_GETARG_TIMESTAMPTZ(2), PG_GETARG_TIMESTAMPTZ(3)};
	check_calendar_limits(interval.start);
	check_calendar_limits(interval.end);
	PG_RETURN_TEXT_P(
		cstring_to_text(label_of_interval(interval, zone_lookup(text_argument(fcinfo, 4)))));
}

Datum
backfill_with_batch_condition(PG_FUNCTION_ARGS)
{
	ScriptSource source = {.params = jsonb_argument(fcinfo, 2),
						   .splitting = jsonb_argument(fcinfo, 3),
						   .sql = text_argument(fcinfo, 4)};
	const char *sql;
	Act act;

	act_begin(&act, fcinfo, NULL);
	sql = batch_condition_add(&source);
	act_end(&act);
	PG_RETURN_TEXT_P(cstring_to_text(sql));
}

Jsonb *
sample_take_pieces(const List *sample, ArrayType *pieces)
{
	ArrayIterator items = array_create_iterator(pieces, 0, NULL);
	Jsonb *first = NULL;
	Datum item;
	bool is_null;

	for (int i = 0; i < list_length(sample) && array_iterate(items, &item, &is_null); i++)
	{
		Jsonb *piece = is_null ? NULL : DatumGetJsonbP(item);

		*(Slice *) list_nth(sample, i) = piece_slice(piece);
		first = i == 0 ? piece : first;
	}
	return first;
}

static Argument
pieces_argument(const List *pieces)
{
	Datum *items = palloc(list_length(pieces) * sizeof(Datum));

	for (int i = 0; i < list_length(pieces); i++)
		items[i] = JsonbPGetDatum(list_nth(pieces, i));
	return (Argument){JSONBARRAYOID,
					  PointerGetDatum(construct_array(items, list_length(pieces), JSONBOID, -1,
													  false, TYPALIGN_INT))};
}

typedef struct Batches
{
	Splitting splitting;
	int64 size;
	int64 most;
	List *pieces; /* of Jsonb * */
	bool has_rest;
	double estimate;
} Batches;

/* As the planner would, so that a table that has grown since its last ANALYZE is not too small. */
static double
estimate_rows(Oid table)
{
	double total = 0;
	ListCell *cell;

	foreach (cell, find_all_inheritors(table, AccessShareLock, NULL))
	{
		Relation relation = relation_open(lfirst_oid(cell), NoLock);
		BlockNumber pages;
		double rows;
		double visible;

		if (relation->rd_rel->relkind == RELKIND_RELATION && !RELATION_IS_OTHER_TEMP(relation))
		{
			/* The planner takes a table that was never analysed to have ten pages or more. */
			estimate_rel_size(relation, NULL, &pages, &rows, &visible);
			total += rows * RelationGetNumberOfBlocks(relation) / Max(pages, 1);
		}
		relation_close(relation, NoLock);
	}
	return total;
}

static void
draw_batches(void *arg)
{
	Batches *batches = arg;
	MemoryContext caller = CurrentMemoryContext;
	Jsonb *rest = NULL;
	MemoryContext scratch = AllocSetContextCreate(caller, "backfill batch", ALLOCSET_DEFAULT_SIZES);

	batches->has_rest = true;
	while (batches->has_rest && list_length(batches->pieces) < batches->most)
	{
		Piece whole;
		Drawing drawing;

		MemoryContextSwitchTo(scratch);
		whole = piece_from_jsonb(rest);
		drawing = keys_draw(&batches->splitting, &whole, batches->size);
		MemoryContextSwitchTo(caller);
		if (!drawing_is_of_empty_table(&drawing))
			batches->pieces = lappend(batches->pieces, piece_to_jsonb(&drawing.batch));
		batches->has_rest = drawing.has_rest;
		rest = piece_to_jsonb(&drawing.rest);
		MemoryContextReset(scratch);
	}
	if (batches->has_rest)
		batches->pieces = lappend(batches->pieces, rest);
	batches->estimate = estimate_rows(table_of_splitting(&batches->splitting));
}

/* Rolling back gives up the locks, so that a caller whose transaction stays open blocks nobody. */
Datum
backfill_draw_batches(PG_FUNCTION_ARGS)
{
	Batches batches = {splitting_from_jsonb(PG_GETARG_JSONB_P(2)), PG_GETARG_INT64(3),
					   PG_GETARG_INT64(4)};
	Act act;

	act_begin(&act, fcinfo, NULL);
	subtransaction_rehearse(draw_batches, &batches);
	act_end(&act);
	return result_row(fcinfo, pieces_argument(batches.pieces), INT64_ARG((int64) batches.estimate));
}

Datum
backfill_read_each(PG_FUNCTION_ARGS)
{
	EachRow each;
	Act act;

	act_begin(&act, fcinfo, NULL);
	each = for_each_read(text_argument(fcinfo, 3), jsonb_argument(fcinfo, 2), PG_GETARG_INT64(4));
	act_end(&act);
	return result_row(fcinfo,
					  ((Argument){JSONBOID, JsonbPGetDatum(splitting_to_jsonb(&each.splitting))}),
					  pieces_argument(each.pieces));
}
