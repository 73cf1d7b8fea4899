/*
 * operands.c
 *		What analysis found out about the types on both sides of a statement's operators.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "guards/operands.h"

struct Operands
{
	int start; /* the statement's offsets in text->sql */
	int end;
	uint8 (*types)[2];  /* for each of those, a left and a right TimeType */
	const SqlText *sql; /* of the query that is being walked */
};

static TimeType
time_type(Oid type, int32 typmod)
{
	Oid base = getBaseTypeAndTypmod(type, &typmod);

	if (base == DATEOID)
		return TIME_TYPE_DATE;
	if (base == TIMESTAMPOID || base == TIMESTAMPTZOID)
		return typmod == 0 ? TIME_TYPE_WHOLE_SECONDS : TIME_TYPE_TIMESTAMP;
	return TIME_TYPE_NONE;
}

static Node *
cast_argument(Node *node)
{
	if (IsA(node, RelabelType))
		return (Node *) ((RelabelType *) node)->arg;
	if (IsA(node, FuncExpr) && (((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CAST ||
								((FuncExpr *) node)->funcformat == COERCE_IMPLICIT_CAST))
		return linitial(((FuncExpr *) node)->args);
	return NULL;
}

TimeType
time_type_of(Node *expression)
{
	TimeType type = time_type(exprType(expression), exprTypmod(expression));

	for (Node *inner = cast_argument(expression); inner != NULL; inner = cast_argument(inner))
	{
		TimeType before = time_type(exprType(inner), exprTypmod(inner));

		if (before != TIME_TYPE_NONE)
			type = Min(type, before);
	}
	return type;
}

static void
note_operator(Operands *operands, const OpExpr *operation)
{
	int offset = operation->location < 0 ? -1 : sql_text_origin(operands->sql, operation->location);

	if (list_length(operation->args) != 2 || offset < operands->start || offset >= operands->end)
		return;
	operands->types[offset - operands->start][0] = time_type_of(linitial(operation->args));
	operands->types[offset - operands->start][1] = time_type_of(lsecond(operation->args));
}

static bool
walk(Node *node, void *operands)
{
	if (node == NULL)
		return false;
	if (IsA(node, OpExpr) || IsA(node, DistinctExpr))
		note_operator(operands, (OpExpr *) node);
	if (!IsA(node, Query))
		return expression_tree_walker(node, walk, operands);
	if (((Query *) node)->utilityStmt != NULL)
		return walk((Node *) UtilityContainsQuery(((Query *) node)->utilityStmt), operands);
	return query_tree_walker((Query *) node, walk, operands, 0);
}

Operands *
operands_collect(const Statement *statement, const AnalyzedStatement *analysis)
{
	Operands *operands = palloc0(sizeof(Operands));
	ListCell *cell;

	if (analysis == NULL)
		return operands;
	operands->start = token_at(statement->text->tokens, statement->range.first)->start;
	operands->end = token_at(statement->text->tokens, statement->range.end - 1)->end;
	operands->types = palloc0((operands->end - operands->start) * sizeof(*operands->types));
	foreach (cell, analysis->steps)
	{
		const AnalyzedStep *step = lfirst(cell);

		operands->sql = step->sql;
		walk((Node *) step->query, operands);
	}
	return operands;
}

TimeType
operands_type(const Operands *operands, int offset, bool right)
{
	if (offset < operands->start || offset >= operands->end)
		return TIME_TYPE_NONE;
	return operands->types[offset - operands->start][right ? 1 : 0];
}

TimeType
time_type_of_column(Oid table, const char *column)
{
	HeapTuple row = SearchSysCacheCopyAttName(table, column);
	Form_pg_attribute attribute;

	if (row == NULL)
		return TIME_TYPE_NONE;
	attribute = (Form_pg_attribute) GETSTRUCT(row);
	return time_type(attribute->atttypid, attribute->atttypmod);
}
