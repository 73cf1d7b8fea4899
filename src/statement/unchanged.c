/*
 * unchanged.c
 *		Telling whether a row is byte for byte what would be written.
 *
 * Equality would not do: 1.0 equals 1.00, and json has no equality at all.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"
#include "utils/lsyscache.h"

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
