/*
 * review.c
 *		Cutting statements into the parts that the guards and the warnings look at.
 *
 * The parts are raw parse trees, so that a statement which cannot be analysed yet, as one that
 * reads a table made by the statement before, is guarded too. Analysis only adds the types.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "guards/review.h"

/* How far after a statement its refill, or a reader of what it wrote, is looked for. */
#define LOOK_AHEAD 100

static Part *
add_part(ReviewedStatement *reviewed, PartKind kind, int first_token)
{
	Part *part = palloc0(sizeof(Part));

	part->kind = kind;
	part->offset = token_at(reviewed->statement->text->tokens, first_token)->start;
	reviewed->parts = lappend(reviewed->parts, part);
	return part;
}

/* The query of a statement that has one; the server's walker of raw trees knows no utility. */
static Node *
walkable(Node *node)
{
	switch (nodeTag(node))
	{
		case T_SelectStmt:
		case T_InsertStmt:
		case T_UpdateStmt:
		case T_DeleteStmt:
		case T_MergeStmt:
			return node;
		case T_CreateTableAsStmt:
			return walkable(((CreateTableAsStmt *) node)->query);
		case T_ExplainStmt:
			return walkable(((ExplainStmt *) node)->query);
		case T_DeclareCursorStmt:
			return ((DeclareCursorStmt *) node)->query;
		case T_CallStmt:
			return (Node *) ((CallStmt *) node)->funccall;
		default:
			return NULL;
	}
}

static bool
collect_by_source(Node *node, void *conditions)
{
	const MergeWhenClause *clause = (const MergeWhenClause *) node;

	if (node != NULL && compat_is_by_source(node) && clause->commandType != CMD_NOTHING)
		*(List **) conditions = lappend(*(List **) conditions, clause->condition);
	return raw_expression_tree_walker(node, collect_by_source, conditions);
}

/* Newer servers take a MERGE within WITH or EXPLAIN, where it is part of a plain statement. */
static void
read_inner_merges(ReviewedStatement *reviewed, FilterReader *reader, Node *tree, const SqlText *sql)
{
	List *conditions = NIL;
	ListCell *cell;

	collect_by_source(tree, &conditions);
	foreach (cell, conditions)
	{
		List *all = lfirst(cell) != NULL ? list_make1(lfirst(cell)) : NIL;

		filters_read(reader, add_part(reviewed, PART_REMOVAL, reviewed->statement->range.first),
					 (Node *) makeBoolExpr(AND_EXPR, all, -1), sql);
	}
}

static void
read_plain(ReviewedStatement *reviewed, FilterReader *reader)
{
	const Statement *statement = reviewed->statement;
	Part *part =
		add_part(reviewed, reviewed->refill ? PART_REMOVAL : PART_SOURCE, statement->range.first);
	SqlText *sql = sql_text_of_range(statement->text, statement->range);

	filters_read(reader, part, walkable(sql_text_parse(sql)->stmt), sql);
	read_inner_merges(reviewed, reader, part->tree, sql);
}

static void
read_source(ReviewedStatement *reviewed, FilterReader *reader)
{
	const Statement *statement = reviewed->statement;
	SqlText *sql = sql_text_create(statement->text);
	bool merge = statement->kind == STATEMENT_MERGE;

	sql_add_range(sql, "", statement->with, " ");
	sql_add_range(sql, merge ? "SELECT FROM " : "SELECT FROM (", statement->source,
				  merge ? "" : ") AS source");
	filters_read(reader, add_part(reviewed, PART_SOURCE, statement->source.first),
				 sql_text_parse(sql)->stmt, sql);
}

/* The condition, for the rows that "spared" does not pick. Either may be empty. */
static void
read_condition(FilterReader *reader, Part *part, const MarkedText *text, TokenRange condition,
			   TokenRange spared)
{
	SqlText *sql = sql_text_create(text);

	sql_add(sql, "SELECT WHERE true");
	sql_add_range(sql, " AND NOT (", spared, ")");
	sql_add_range(sql, " AND (", condition, ")");
	filters_read(reader, part, ((SelectStmt *) sql_text_parse(sql)->stmt)->whereClause, sql);
}

static void
read_action(ReviewedStatement *reviewed, FilterReader *reader, const MergeClause *clause)
{
	TokenRange rest = {clause->action.first + 1, clause->action.end};
	SqlText *sql;

	if (clause->star || (clause->command != CMD_UPDATE && clause->command != CMD_INSERT))
		return;
	sql = sql_text_create(reviewed->statement->text);
	sql_add_range(sql, clause->command == CMD_UPDATE ? "UPDATE target " : "INSERT INTO target ",
				  rest, "");
	filters_read(reader, add_part(reviewed, PART_OTHER, clause->action.first),
				 sql_text_parse(sql)->stmt, sql);
}

/* A row reaches a BY SOURCE clause only if one before it that does nothing has let it pass. */
static void
read_clauses(ReviewedStatement *reviewed, FilterReader *reader)
{
	TokenRange spared = {0};
	ListCell *cell;

	foreach (cell, reviewed->statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);
		bool by_source = clause->kind == CLAUSE_BY_SOURCE;
		bool removes = by_source && clause->command != CMD_NOTHING;
		Part *part = add_part(reviewed, removes ? PART_REMOVAL : PART_OTHER, clause->range.first);

		read_condition(reader, part, reviewed->statement->text, clause->condition,
					   removes ? spared : (TokenRange){0});
		if (by_source && !removes && range_is_empty(spared))
			spared = clause->condition;
		read_action(reviewed, reader, clause);
	}
}

static void
read_statement(ReviewedStatement *reviewed)
{
	const Statement *statement = reviewed->statement;
	FilterReader *reader = filters_begin(statement, reviewed->analysis, reviewed->target);
	PartKind kind = statement->kind == STATEMENT_MERGE ? PART_OTHER : PART_REMOVAL;

	if (statement->kind == STATEMENT_PLAIN)
	{
		read_plain(reviewed, reader);
		return;
	}
	read_source(reviewed, reader);
	if (!range_is_empty(statement->condition))
		read_condition(reader, add_part(reviewed, kind, statement->condition.first),
					   statement->text, statement->condition, (TokenRange){0});
	read_clauses(reviewed, reader);
}

const RangeVar *
review_target(const ReviewedStatement *reviewed)
{
	const Node *node;

	if (reviewed->statement->kind != STATEMENT_PLAIN)
		return reviewed->statement->relation;
	node = reviewed->statement->raw->stmt;
	switch (nodeTag(node))
	{
		case T_InsertStmt:
			return ((const InsertStmt *) node)->relation;
		case T_UpdateStmt:
			return ((const UpdateStmt *) node)->relation;
		case T_DeleteStmt:
			return ((const DeleteStmt *) node)->relation;
		case T_TruncateStmt:
			return linitial(((const TruncateStmt *) node)->relations);
		default:
			return NULL;
	}
}

static bool
same_table(const RangeVar *a, const RangeVar *b)
{
	return strcmp(a->relname, b->relname) == 0 && (a->schemaname == NULL || b->schemaname == NULL ||
												   strcmp(a->schemaname, b->schemaname) == 0);
}

static const ReviewedStatement *
find_refill(const Review *review, int index)
{
	const ReviewedStatement *removal = list_nth(review->statements, index);
	const RangeVar *table = review_target(removal);
	int end = Min(list_length(review->statements), index + 1 + LOOK_AHEAD);

	if (!review_is(removal, T_DeleteStmt) && !review_is(removal, T_TruncateStmt))
		return NULL;
	for (int i = index + 1; i < end; i++)
	{
		const ReviewedStatement *later = list_nth(review->statements, i);

		if (review_is(later, T_InsertStmt) && same_table(table, review_target(later)))
			return later;
	}
	return NULL;
}

/* The lookup must raise no error, since that of the analysis may have been forgiven. */
static Oid
find_table(const RangeVar *name)
{
	if (name == NULL)
		return InvalidOid;
	if (name->schemaname == NULL)
		return RelnameGetRelid(name->relname);
	return get_relname_relid(name->relname, get_namespace_oid(name->schemaname, true));
}

static void
read_footprint(ReviewedStatement *reviewed)
{
	const Statement *statement = reviewed->statement;
	Footprint *footprint = &reviewed->footprint;
	const Node *raw = statement->kind == STATEMENT_PLAIN ? statement->raw->stmt : NULL;
	const RangeVar *filled = raw == NULL ? statement->relation : NULL;
	ListCell *cell;

	foreach (cell, reviewed->parts)
	{
		if (raw == NULL || cell == list_head(reviewed->parts))
			footprint_add(footprint, ((Part *) lfirst(cell))->tree);
	}
	if (raw != NULL && IsA(raw, CreateTableAsStmt))
		filled = ((const CreateTableAsStmt *) raw)->into->rel;
	if (filled != NULL)
		footprint->filled = lappend(footprint->filled, makeString(filled->relname));
}

/* Is it the refill of an earlier statement, or does a later one read what it fills? */
static bool
serves_another(const Review *review, int index)
{
	const ReviewedStatement *own = list_nth(review->statements, index);
	int end = Min(list_length(review->statements), index + 1 + LOOK_AHEAD);
	ListCell *cell;

	for (int i = Max(index - LOOK_AHEAD, 0); i < end; i++)
	{
		const ReviewedStatement *other = list_nth(review->statements, i);

		CHECK_FOR_INTERRUPTS();
		if (other->refill == own)
			return true;
		foreach (cell, own->footprint.filled)
		{
			if (i > index && list_member(other->footprint.read, lfirst(cell)))
				return true;
		}
	}
	return false;
}

static bool
is_aside(const Review *review, int index)
{
	const ReviewedStatement *reviewed = list_nth(review->statements, index);
	StatementKind kind = reviewed->statement->kind;

	if (review_is(reviewed, T_VariableSetStmt) || review_is(reviewed, T_NotifyStmt))
		return true;
	return (kind == STATEMENT_PLAIN || kind == STATEMENT_REPLACE_USING) &&
		   ((Part *) linitial(reviewed->parts))->tree != NULL && reviewed->footprint.read == NIL &&
		   !reviewed->footprint.hands_on && !serves_another(review, index);
}

void
review_read(Review *review)
{
	ListCell *cell;

	foreach (cell, review->statements)
	{
		ReviewedStatement *reviewed = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		reviewed->target = find_table(review_target(reviewed));
		reviewed->refill = find_refill(review, foreach_current_index(cell));
		read_statement(reviewed);
		read_footprint(reviewed);
	}
	foreach (cell, review->statements)
		((ReviewedStatement *) lfirst(cell))->aside = is_aside(review, foreach_current_index(cell));
}

const Part *
review_source(const ReviewedStatement *reviewed)
{
	return linitial(reviewed->refill != NULL ? reviewed->refill->parts : reviewed->parts);
}

bool
review_has_hidden_markers(const Review *review)
{
	const Tokens *tokens = review->text->tokens;

	for (int i = 0; i < tokens->count; i++)
	{
		if (tokens->items[i].kind != TOKEN_STRING)
			continue;
		for (const char *at = tokens->items[i].value; *at != '\0'; at++)
		{
			if (pg_strncasecmp(at, PARAM_FUNCTION, strlen(PARAM_FUNCTION)) == 0)
				return true;
		}
	}
	return false;
}
