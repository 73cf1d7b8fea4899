/*
 * unchanged.c
 *		Telling whether rows are byte for byte what would be written.
 *
 * Equality would not do: 1.0 equals 1.00, and json has no equality at all.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "compat.h"
#include "statement/unchanged.h"

typedef struct Pair
{
	int16 length;
	bool by_value;
	int16 value_length;
	ExprState *cast; /* NULL if none is needed */
} Pair;

typedef struct Pairs
{
	ExprContext *context;
	Pair items[FLEXIBLE_ARRAY_MEMBER];
} Pairs;

struct RowBag
{
	Tuplesortstate *images;
	MemoryContext per_row;
	uint64 count;
	uint32 hash_sum;
};

static uint64 counted = 0;

/* SQL can only spell explicit casts, which would cut a string short where assignment refuses it. */
static ExprState *
assignment_cast(const Node *column, const Node *value)
{
	CaseTestExpr *input = makeNode(CaseTestExpr);
	Node *cast;

	input->typeId = exprType(value);
	input->typeMod = exprTypmod(value);
	input->collation = exprCollation(value);
	cast = coerce_to_target_type(NULL, (Node *) input, input->typeId, exprType(column),
								 exprTypmod(column), COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (cast == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("a value's type cannot be assigned to its column")));
	if (cast == (Node *) input)
		return NULL;
	assign_expr_collations(NULL, cast);
	return ExecInitExpr(expression_planner((Expr *) cast), NULL);
}

static Pairs *
describe_pairs(FunctionCallInfo fcinfo)
{
	const FuncExpr *call = (const FuncExpr *) fcinfo->flinfo->fn_expr;
	MemoryContext previous = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	Pairs *pairs = palloc(offsetof(Pairs, items) + PG_NARGS() / 2 * sizeof(Pair));

	if (call == NULL || !IsA(call, FuncExpr) || PG_NARGS() % 2 != 0 || call->funcvariadic)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("same_values takes pairs of a column and a value")));
	pairs->context = CreateStandaloneExprContext();
	for (int i = 0; i < PG_NARGS() / 2; i++)
	{
		const Node *column = list_nth(call->args, 2 * i);
		const Node *value = list_nth(call->args, 2 * i + 1);

		get_typlenbyval(exprType(column), &pairs->items[i].length, &pairs->items[i].by_value);
		pairs->items[i].value_length = get_typlen(exprType(value));
		pairs->items[i].cast = assignment_cast(column, value);
	}
	MemoryContextSwitchTo(previous);
	return pairs;
}

bool
unchanged_values(FunctionCallInfo fcinfo)
{
	const Pairs *pairs;

	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = describe_pairs(fcinfo);
	pairs = fcinfo->flinfo->fn_extra;
	for (int i = 0; i < PG_NARGS() / 2; i++)
	{
		const Pair *pair = &pairs->items[i];
		NullableDatum old = fcinfo->args[2 * i];
		NullableDatum new = fcinfo->args[2 * i + 1];

		if (pair->cast != NULL)
		{
			pairs->context->caseValue_datum =
				MakeExpandedObjectReadOnly(new.value, new.isnull, pair->value_length);
			pairs->context->caseValue_isNull = new.isnull;
			new.value = ExecEvalExpr(pair->cast, pairs->context, &new.isnull);
		}
		if (old.isnull != new.isnull ||
			(!old.isnull && !datum_image_eq(old.value, new.value, pair->by_value, pair->length)))
			return false;
	}
	return true;
}

uint64
unchanged_start(void)
{
	return counted;
}

void
unchanged_count(void)
{
	counted++;
}

/* Going back to the mark keeps a dry run within a run out of that run's count. */
uint64
unchanged_finish(uint64 mark)
{
	uint64 count = counted - mark;

	counted = mark;
	return count;
}

RowBag *
row_bag_create(void)
{
	RowBag *bag = palloc0(sizeof(RowBag));

	bag->images = tuplesort_begin_datum(BYTEAOID, ByteaLessOperator, InvalidOid, false, work_mem,
										NULL, TUPLESORT_NONE);
	bag->per_row =
		AllocSetContextCreate(CurrentMemoryContext, "backfill row", ALLOCSET_DEFAULT_SIZES);
	return bag;
}

static void
append_value(StringInfo image, const FormData_pg_attribute *column, Datum value)
{
	const char *bytes;
	int length;

	if (column->attbyval)
	{
		Datum stored = 0;

		store_att_byval(&stored, value, column->attlen);
		appendBinaryStringInfo(image, (const char *) &stored, column->attlen);
		return;
	}
	if (column->attlen == -1)
	{
		const struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

		bytes = VARDATA_ANY(plain);
		length = (int) VARSIZE_ANY_EXHDR(plain);
	}
	else
	{
		bytes = DatumGetPointer(value);
		length = (int) datumGetSize(value, false, column->attlen);
	}
	appendBinaryStringInfo(image, (const char *) &length, sizeof(length));
	appendBinaryStringInfo(image, bytes, length);
}

/* A row's image is a bytea that starts with a hash of the rest, which makes sorting quick. */
void
row_bag_add(TupleTableSlot *row, void *arg)
{
	RowBag *bag = arg;
	MemoryContext previous = MemoryContextSwitchTo(bag->per_row);
	const int header = VARHDRSZ + sizeof(uint32);
	StringInfoData image;
	uint32 hash;

	slot_getallattrs(row);
	initStringInfo(&image);
	appendStringInfoSpaces(&image, header);
	for (int i = 0; i < row->tts_nvalid; i++)
	{
		appendStringInfoCharMacro(&image, (char) row->tts_isnull[i]);
		if (!row->tts_isnull[i])
			append_value(&image, TupleDescAttr(row->tts_tupleDescriptor, i), row->tts_values[i]);
	}
	hash = hash_bytes((const unsigned char *) image.data + header, image.len - header);
	SET_VARSIZE(image.data, image.len);
	memcpy(VARDATA(image.data), &hash, sizeof(hash));
	tuplesort_putdatum(bag->images, PointerGetDatum(image.data), false);
	bag->count++;
	bag->hash_sum += hash;
	MemoryContextSwitchTo(previous);
	MemoryContextReset(bag->per_row);
}

static bool
same_images(const RowBag *a, const RowBag *b)
{
	bool same = true;
	bool isnull;
	Datum x;
	Datum y;

	tuplesort_performsort(a->images);
	tuplesort_performsort(b->images);
	while (same && compat_sorted_datum(a->images, &x, &isnull) &&
		   compat_sorted_datum(b->images, &y, &isnull))
	{
		CHECK_FOR_INTERRUPTS();
		same = datum_image_eq(x, y, false, -1);
		pfree(DatumGetPointer(x));
		pfree(DatumGetPointer(y));
	}
	return same;
}

bool
row_bag_equals(RowBag *bag, const SourceRows *rows)
{
	bool same = bag->count == rows->count;

	if (same)
	{
		RowBag *source = row_bag_create();

		source_rows_visit(rows->store, rows->layout->stored, row_bag_add, source);
		same = bag->hash_sum == source->hash_sum && same_images(bag, source);
		tuplesort_end(source->images);
	}
	tuplesort_end(bag->images);
	return same;
}
