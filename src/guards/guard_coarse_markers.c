/*
 * guard_coarse_markers.c
 *		Refusing SQL that replaces more than its interval, as an hourly run that replaces a date.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"

#include "guards/columns.h"
#include "guards/guards.h"

static void
object(const Review *review, int offset, Grain grain, const char *message, const char *detail)
{
	guard_object(
		review,
		(Objection){.guard = GUARD_GRAIN,
					.offset = offset,
					.message = psprintf("%s a whole %s, but the intervals are not whole %ss",
										message, grain_name(grain), grain_name(grain)),
					.detail = detail,
					.remedy = psprintf("Go by " HALF_OPEN_BOUNDS ", or use intervals of one %s.",
									   grain_name(grain))});
}

static void
object_to_removal(const Review *review, int offset, Grain grain, const char *what)
{
	object(review, offset, grain, psprintf("%s replaces", what),
		   psprintf("Runs would replace the rows of other intervals in the same %s.",
					grain_name(grain)));
}

static void
check_removal(const Review *review, const Part *removal)
{
	const Term *term = part_finest_term(removal);

	if (term != NULL && grain_is_shared(term->shape.grain, review->use))
		object_to_removal(review, term->offset, term->shape.grain,
						  term_spelling(review->text, term));
}

/* As ON CONFLICT and WHERE NOT EXISTS do. */
static bool
may_keep_copies_out(const Statement *statement)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = statement->range.first; i < statement->range.end; i++)
	{
		if (token_is_any_word(tokens, i, "conflict except") ||
			(token_is_word(tokens, i, "not") && token_is_any_word(tokens, i + 1, "exists in")))
			return true;
	}
	return false;
}

/* Any other statement that does real work may be what keeps the copies out. */
static bool
is_alone(const Review *review, const ReviewedStatement *reviewed)
{
	ListCell *cell;

	if (reviewed->aside)
		return list_length(review->statements) == 1;
	foreach (cell, review->statements)
	{
		const ReviewedStatement *other = lfirst(cell);

		if (other != reviewed && (!other->aside || other->footprint.calls))
			return false;
	}
	return true;
}

static void
check_lone_insert(const Review *review, const ReviewedStatement *reviewed)
{
	const Part *source = review_source(reviewed);
	const Term *term = part_finest_term(source);

	if (source->comparisons != NIL && grain_is_shared(term->shape.grain, review->use) &&
		!may_keep_copies_out(reviewed->statement))
		object(review, term->offset, term->shape.grain,
			   psprintf("%s picks", term_spelling(review->text, term)),
			   "Several runs would insert the same rows.");
}

/* The grain that date_trunc or a cast to date leaves of an analysed expression. */
static Grain
grain_of_expression(Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;
	Grain grain = time_type_of(node) == TIME_TYPE_DATE ? GRAIN_DAY : GRAIN_INSTANT;
	const Const *field;

	while (IsA(call, FuncExpr) && call->args != NIL &&
		   (call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST))
		call = linitial(call->args);
	if (!IsA(call, FuncExpr) || call->args == NIL ||
		strcmp(get_func_name(call->funcid), "date_trunc") != 0)
		return grain;
	field = linitial(call->args);
	if (!IsA(field, Const) || field->consttype != TEXTOID || field->constisnull)
		return grain;
	return Max(grain, grain_of_field(TextDatumGetCString(field->constvalue)));
}

/* Is it computed from a time of day or from a marker? */
static bool
may_tell_time(Node *node, void *unused)
{
	Oid type;

	if (node == NULL)
		return false;
	if (IsA(node, Param) || IsA(node, SubLink))
		return true;
	if (!IsA(node, Var))
		return expression_tree_walker(node, may_tell_time, NULL);
	type = getBaseType(exprType(node));
	return type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == TIMEOID || type == TIMETZOID;
}

static bool
sounds_like_time(const char *name)
{
	static const char *const words[] = {"hour", "hr",   "hh",     "min",   "time",
										"slot", "week", "bucket", "month", "day"};
	const char *folded = asc_tolower(name, strlen(name));

	for (int i = 0; i < (int) lengthof(words); i++)
	{
		if (strstr(folded, words[i]) != NULL)
			return true;
	}
	return false;
}

typedef struct Keys
{
	int finest_token; /* of the keys that are dates or truncated times; -1 if there is none */
	Grain finest;
	bool from_marker; /* that key has one value in a run */
	bool others;      /* there are keys that are no times */
	bool maybe_finer; /* one of those may yet tell the intervals apart */
	bool grouped;
} Keys;

static void
add_key(Keys *keys, const ReviewedStatement *reviewed, int token)
{
	const char *name = token_at(reviewed->statement->text->tokens, token)->value;
	ColumnOrigin origin = {0};
	Grain grain =
		time_type_of_column(reviewed->target, name) == TIME_TYPE_DATE ? GRAIN_DAY : GRAIN_INSTANT;

	if (reviewed->analysis != NULL)
		origin = column_origin(reviewed->analysis, name);
	if (origin.expression != NULL)
		grain = Max(grain, grain_of_expression(origin.expression));
	keys->grouped |= origin.grouped;
	if (grain == GRAIN_INSTANT)
	{
		keys->others = true;
		keys->maybe_finer |= sounds_like_time(name) || may_tell_time(origin.expression, NULL) ||
							 (origin.expression != NULL && !contain_var_clause(origin.expression));
	}
	else if (keys->finest_token < 0 || grain < keys->finest)
	{
		keys->finest_token = token;
		keys->finest = grain;
		keys->from_marker = origin.expression == NULL || !contain_var_clause(origin.expression);
	}
}

/* Does the source pick its rows by finer times than the keys tell apart? */
static bool
source_is_finer(const Part *source, Grain grain)
{
	ListCell *cell;

	foreach (cell, source->comparisons)
	{
		if (comparison_grain(lfirst(cell)) < grain && comparison_sides(lfirst(cell)) != 0)
			return true;
	}
	return false;
}

/*
 * Beside a date, a key may be a row's identity, which is safe, or a shop, which is not. Only a
 * source that groups by it settles that.
 */
static void
check_keys(const Review *review, const ReviewedStatement *reviewed)
{
	Keys keys = {.finest_token = -1};
	const Token *key;
	bool finer;
	ListCell *cell;

	foreach (cell, reviewed->statement->keys)
		add_key(&keys, reviewed, lfirst_int(cell));
	if (keys.finest_token < 0 || keys.maybe_finer)
		return;
	key = token_at(review->text->tokens, keys.finest_token);
	finer = source_is_finer(review_source(reviewed), keys.finest);
	if (keys.others && !(keys.grouped && finer))
		return;

	/* Even a single run loses the rest of a day that it has only a part of. */
	if (grain_is_shared(keys.finest, review->use) ||
		(finer && !keys.from_marker && grain_is_cut(keys.finest, review->use)))
		object_to_removal(review, key->start, keys.finest, psprintf("the key \"%s\"", key->value));
}

void
guard_coarse_markers(const Review *review, const ReviewedStatement *reviewed)
{
	ListCell *cell;

	foreach (cell, reviewed->parts)
	{
		if (((Part *) lfirst(cell))->kind == PART_REMOVAL)
			check_removal(review, lfirst(cell));
	}
	if (reviewed->statement->kind == STATEMENT_REPLACE_USING)
		check_keys(review, reviewed);
	if (review_is(reviewed, T_InsertStmt) && is_alone(review, reviewed))
		check_lone_insert(review, reviewed);
}
