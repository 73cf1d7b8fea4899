/*
 * warn_narrowed_source.c
 *		Warning of a marker such as :shop that narrows the source but not what is deleted.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "guards/columns.h"
#include "guards/warnings.h"

typedef struct Search
{
	const ReviewedStatement *reviewed;
	const Part *removal; /* NULL for REPLACE USING */
	List *keys;
	bool in_filter;
	const Marker *found;
} Search;

typedef struct Mention
{
	const MarkedText *text;
	const Marker *marker;
} Mention;

static bool
mentions_marker(Node *node, void *arg)
{
	const Mention *mention = arg;
	const Marker *marker = node != NULL ? term_marker(mention->text, node) : NULL;

	if (marker != NULL)
		return strcmp(marker->name, mention->marker->name) == 0;
	return raw_expression_tree_walker(node, mentions_marker, arg);
}

static bool
mentions_key(Node *node, void *keys)
{
	if (node != NULL && IsA(node, ColumnRef))
		return list_member(keys, llast(((ColumnRef *) node)->fields));
	return raw_expression_tree_walker(node, mentions_key, keys);
}

/* As in SELECT :shop AS shop, with shop among the keys. */
static bool
is_named_like_key(const Search *search, const Marker *marker)
{
	return list_member(search->keys, makeString(pstrdup(marker->name)));
}

static bool
narrows_removal(const Search *search, const Marker *marker)
{
	Mention mention = {search->reviewed->statement->text, marker};

	CHECK_FOR_INTERRUPTS();
	if (search->removal == NULL)
		return is_named_like_key(search, marker);
	return mentions_marker(search->removal->tree, &mention);
}

static bool walk(Node *node, void *arg);

static bool
walk_as(Search *search, Node *node, bool filter)
{
	bool outer = search->in_filter;
	bool found;

	search->in_filter = filter;
	found = walk(node, search);
	search->in_filter = outer;
	return found;
}

static bool
walk_select(Search *search, const SelectStmt *select)
{
	return walk_as(search, select->whereClause, true) ||
		   walk_as(search, select->havingClause, true) ||
		   walk_as(search, (Node *) select->fromClause, false) ||
		   walk_as(search, (Node *) select->withClause, false) ||
		   walk_as(search, (Node *) select->larg, false) ||
		   walk_as(search, (Node *) select->rarg, false);
}

/* The condition of an outer join drops no row. */
static bool
walk_join(Search *search, const JoinExpr *join)
{
	return walk(join->larg, search) || walk(join->rarg, search) ||
		   (join->jointype == JOIN_INNER && walk_as(search, join->quals, true));
}

static bool
walk(Node *node, void *arg)
{
	Search *search = arg;
	const Marker *marker;

	if (node == NULL)
		return false;
	check_stack_depth();
	if (IsA(node, SelectStmt))
		return walk_select(search, (SelectStmt *) node);
	if (IsA(node, JoinExpr))
		return walk_join(search, (JoinExpr *) node);

	/* A filter on a key leaves the rows with other keys alone. */
	if (IsA(node, A_Expr) && search->keys != NIL && mentions_key(node, search->keys))
		return false;
	marker = term_marker(search->reviewed->statement->text, node);
	if (marker == NULL)
		return raw_expression_tree_walker(node, walk, search);
	if (search->in_filter && marker->from_params && marker->builtin == BUILTIN_NONE &&
		!narrows_removal(search, marker))
		search->found = marker;
	return search->found != NULL;
}

static char *
warn_for(const ReviewedStatement *reviewed, const Part *removal, List *keys)
{
	Search search = {.reviewed = reviewed, .removal = removal, .keys = keys};

	if (!walk(review_source(reviewed)->tree, &search))
		return NULL;
	return psprintf(":%s narrows the source but not what is deleted from \"%s\", so the rows that "
					"it leaves out are lost; %s",
					search.found->name, review_target(reviewed)->relname,
					removal != NULL ? "put it in both conditions"
									: "add its column to the keys of USING");
}

char *
warn_of_narrowed_source(const ReviewedStatement *reviewed)
{
	List *keys = columns_of_keys(reviewed->statement);
	char *warning = NULL;
	ListCell *cell;

	/* With a unique key, each source row replaces only itself. */
	if (keys != NIL && !columns_are_unique(reviewed->target, keys))
		warning = warn_for(reviewed, NULL, keys);
	foreach (cell, reviewed->parts)
	{
		if (warning == NULL && ((Part *) lfirst(cell))->kind == PART_REMOVAL)
			warning = warn_for(reviewed, lfirst(cell), NIL);
	}
	return warning;
}
