/*
 * piece.c
 *		Splittings and pieces, to and from jsonb.
 *
 * Anybody may call the function that labels a run, so whatever is malformed reads as missing.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/numeric.h"

#include "split/piece.h"

static const JsonbValue *
member(JsonbContainer *object, const char *name, enum jbvType type)
{
	const JsonbValue *value =
		JsonContainerIsObject(object)
			? getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL)
			: NULL;

	return value != NULL && value->type == type ? value : NULL;
}

static char *
text_of(const JsonbValue *value)
{
	if (value == NULL || value->type != jbvString)
		return NULL;
	return pnstrdup(value->val.string.val, value->val.string.len);
}

static int64
number_of(const JsonbValue *value)
{
	if (value == NULL || value->type != jbvNumeric)
		return 0;
	return DatumGetInt64(DirectFunctionCall1(numeric_int8, NumericGetDatum(value->val.numeric)));
}

static bool
is_true(JsonbContainer *object, const char *name)
{
	const JsonbValue *value = member(object, name, jbvBool);

	return value != NULL && value->val.boolean;
}

/* A list of JsonbValue. */
static List *
elements(JsonbContainer *object, const char *name)
{
	const JsonbValue *value = member(object, name, jbvBinary);
	JsonbContainer *array = value != NULL ? value->val.binary.data : NULL;
	List *items = NIL;

	for (uint32 i = 0; array != NULL && JsonContainerIsArray(array) && i < JsonContainerSize(array);
		 i++)
		items = lappend(items, getIthJsonbValueFromContainer(array, i));
	return items;
}

static List *
texts(JsonbContainer *object, const char *name)
{
	List *items = elements(object, name);
	ListCell *cell;

	foreach (cell, items)
		lfirst(cell) = text_of(lfirst(cell));
	return items;
}

Splitting
splitting_from_jsonb(Jsonb *stored)
{
	Splitting splitting = {0};
	ListCell *cell;

	if (stored == NULL)
		return splitting;
	splitting.table = text_of(member(&stored->root, "table", jbvString));
	foreach (cell, elements(&stored->root, "columns"))
	{
		const JsonbValue *item = lfirst(cell);
		JsonbContainer *object = item->type == jbvBinary ? item->val.binary.data : &stored->root;
		SplitColumn *column = palloc(sizeof(SplitColumn));

		*column = (SplitColumn){
			text_of(member(object, "name", jbvString)), text_of(member(object, "type", jbvString)),
			text_of(member(object, "collation", jbvString)), is_true(object, "nulls_first")};
		if (column->name != NULL && column->type != NULL)
			splitting.columns = lappend(splitting.columns, column);
	}
	return splitting;
}

Piece
piece_from_jsonb(Jsonb *stored)
{
	JsonbContainer *object;

	if (stored == NULL)
		return (Piece){0};
	object = &stored->root;
	return (Piece){.values = texts(object, "values"),
				   .after = texts(object, "after"),
				   .until = texts(object, "until"),
				   .first = texts(object, "first"),
				   .last = texts(object, "last"),
				   .goal = texts(object, "goal"),
				   .is_last_pass = is_true(object, "is_last_pass"),
				   .size = number_of(member(object, "size", jbvNumeric)),
				   .most = number_of(member(object, "most", jbvNumeric)),
				   .label = text_of(member(object, "label", jbvString))};
}

Slice
piece_slice(Jsonb *stored)
{
	Slice slice = {.has_interval = false};
	List *marks = stored != NULL ? elements(&stored->root, "marks") : NIL;

	for (; slice.mark_count < Min(list_length(marks), SLICE_MARKS); slice.mark_count++)
		slice.marks[slice.mark_count] = (int32) number_of(list_nth(marks, slice.mark_count));
	return slice;
}

static void
push_text(JsonbParseState **state, JsonbIteratorToken token, const char *text)
{
	JsonbValue value = {.type = jbvNull};

	if (text != NULL)
		value = (JsonbValue){.type = jbvString,
							 .val.string = {(int) strlen(text), unconstify(char *, text)}};
	pushJsonbValue(state, token, &value);
}

static void
push_number(JsonbParseState **state, JsonbIteratorToken token, int64 number)
{
	pushJsonbValue(state, token,
				   &(JsonbValue){.type = jbvNumeric, .val.numeric = int64_to_numeric(number)});
}

/* A list of texts or of integers. An empty one is left out. */
static void
push_list(JsonbParseState **state, const char *name, const List *list)
{
	ListCell *cell;

	if (list == NIL)
		return;
	push_text(state, WJB_KEY, name);
	pushJsonbValue(state, WJB_BEGIN_ARRAY, NULL);
	foreach (cell, list)
	{
		if (IsA(list, IntList))
			push_number(state, WJB_ELEM, lfirst_int(cell));
		else
			push_text(state, WJB_ELEM, lfirst(cell));
	}
	pushJsonbValue(state, WJB_END_ARRAY, NULL);
}

/* 0 is left out. */
static void
push_size(JsonbParseState **state, const char *name, int64 size)
{
	if (size == 0)
		return;
	push_text(state, WJB_KEY, name);
	push_number(state, WJB_VALUE, size);
}

Jsonb *
piece_to_jsonb(const Piece *piece)
{
	JsonbParseState *state = NULL;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	push_list(&state, "values", piece->values);
	push_list(&state, "marks", piece->marks);
	push_list(&state, "after", piece->after);
	push_list(&state, "until", piece->until);
	push_list(&state, "first", piece->first);
	push_list(&state, "last", piece->last);
	push_list(&state, "goal", piece->goal);
	if (piece->is_last_pass)
	{
		push_text(&state, WJB_KEY, "is_last_pass");
		pushJsonbValue(&state, WJB_VALUE, &(JsonbValue){.type = jbvBool, .val.boolean = true});
	}
	push_size(&state, "size", piece->size);
	push_size(&state, "most", piece->most);
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

Jsonb *
splitting_to_jsonb(const Splitting *splitting)
{
	JsonbParseState *state = NULL;
	ListCell *cell;

	Assert(splitting->table == NULL);
	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	push_text(&state, WJB_KEY, "columns");
	pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
	foreach (cell, splitting->columns)
	{
		const SplitColumn *column = lfirst(cell);

		pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
		push_text(&state, WJB_KEY, "name");
		push_text(&state, WJB_VALUE, column->name);
		push_text(&state, WJB_KEY, "type");
		push_text(&state, WJB_VALUE, column->type);
		pushJsonbValue(&state, WJB_END_OBJECT, NULL);
	}
	pushJsonbValue(&state, WJB_END_ARRAY, NULL);
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}
