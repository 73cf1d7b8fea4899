/*
 * markers.c
 *		The markers of one script: their numbers, and their values in the run at hand.
 *
 * Typed markers are ordinary parameters. Text-valued ones must take the type that their place
 * needs, which only an unknown-typed constant does everywhere (a parameter of unknown type fails
 * in format('%s', $1)), so the parser hook turns them into such constants. No value is ever
 * pasted into SQL text.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/jsonapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "markers/builtins.h"
#include "markers/fields.h"
#include "markers/marker_names.h"
#include "split/exact_text.h"

struct MarkerSet
{
	MemoryContext context;
	Splitting splitting;
	MarkerNames *names;
	int (*numbers)[2]; /* for each name, its $n as itself and as a literal; 0 until it is used */
	List *numbered;    /* of Marker *; $1 comes first */
	bool bound;
	BuiltinInputs inputs;
	Piece piece;
};

static MarkerSet *current_set = NULL;

MarkerSet *
markers_create(Jsonb *params, Jsonb *splitting)
{
	MarkerSet *set = palloc0(sizeof(MarkerSet));

	set->context = CurrentMemoryContext;
	set->splitting = splitting_from_jsonb(splitting);
	set->names = marker_names_create(params, &set->splitting);
	set->numbers = palloc0((set->names->count + set->names->hidden_count) * sizeof(*set->numbers));
	return set;
}

const Splitting *
markers_splitting(const MarkerSet *set)
{
	return &set->splitting;
}

const MarkerNames *
markers_names(const MarkerSet *set)
{
	return set->names;
}

int
markers_number(MarkerSet *set, const Marker *marker, bool as_literal)
{
	bool retyped = as_literal && marker->type != UNKNOWNOID;
	int *number = &set->numbers[marker - set->names->markers][retyped ? 1 : 0];

	if (*number == 0)
	{
		MemoryContext previous = MemoryContextSwitchTo(set->context);
		Marker *copy = palloc(sizeof(Marker));

		*copy = *marker;
		if (retyped)
			copy->type = UNKNOWNOID;
		set->numbered = lappend(set->numbered, copy);
		*number = list_length(set->numbered);
		MemoryContextSwitchTo(previous);
	}
	return *number;
}

int
markers_count(const MarkerSet *set)
{
	return list_length(set->numbered);
}

const Marker *
markers_get(const MarkerSet *set, int number)
{
	if (number < 1 || number > list_length(set->numbered))
		return NULL;
	return list_nth(set->numbered, number - 1);
}

bool
marker_is_time(const Marker *marker)
{
	return builtin_is_time(marker->builtin);
}

void
markers_bind(MarkerSet *set, const RunValues *values)
{
	ListCell *cell;

	set->inputs = (BuiltinInputs){.run = *values, .zone = session_timezone};
	set->piece = piece_from_jsonb(values->piece);
	set->bound = true;

	/* Raise the error now, before any statement has run and where validation cannot excuse it. */
	foreach (cell, values->slice.has_interval ? NIL : set->numbered)
	{
		if (marker_is_time(lfirst(cell)))
			builtin_value(((const Marker *) lfirst(cell))->builtin, &set->inputs);
	}
}

void
markers_bind_counts(MarkerSet *set, const RowCounts *counts)
{
	set->inputs.counts = *counts;
}

static const BuiltinInputs *
bound_inputs(const MarkerSet *set)
{
	if (!set->bound)
		elog(ERROR, "markers have no values yet");
	return &set->inputs;
}

static const char *
marker_text(const MarkerSet *set, const Marker *marker)
{
	if (marker->field != FIELD_NONE)
		return field_text(marker, &set->piece);
	if (marker->builtin == BUILTIN_NONE)
		return marker->text;
	return builtin_text(marker->builtin, bound_inputs(set));
}

const char *
markers_value_text(const MarkerSet *set, int number)
{
	return marker_text(set, list_nth(set->numbered, number - 1));
}

static Node *
resolve_parameter(ParseState *pstate, ParamRef *reference)
{
	const MarkerSet *set = pstate->p_ref_hook_state;
	const Marker *marker = markers_get(set, reference->number);
	Param *param;

	if (marker == NULL)
		return NULL;
	if (marker->type == UNKNOWNOID)
	{
		const char *text = marker_text(set, marker);
		Const *literal = makeConst(UNKNOWNOID, -1, InvalidOid, -2,
								   CStringGetDatum(text ? pstrdup(text) : NULL), !text, false);

		literal->location = reference->location;
		return (Node *) literal;
	}
	param = makeNode(Param);
	param->paramkind = PARAM_EXTERN;
	param->paramid = reference->number;
	param->paramtype = marker->type;
	param->paramtypmod = -1;
	param->paramcollid = marker->field != FIELD_NONE ? get_typcollation(marker->type) : InvalidOid;
	param->location = reference->location;
	return (Node *) param;
}

void
markers_parser_setup(ParseState *pstate, void *set)
{
	pstate->p_paramref_hook = resolve_parameter;
	pstate->p_ref_hook_state = set;
}

static ParamExternData
parameter_value(const MarkerSet *set, const Marker *marker)
{
	NullableDatum datum = {.value = marker->value};

	/* No plan refers to a text-valued marker. */
	if (marker->type == UNKNOWNOID)
		return (ParamExternData){.isnull = true, .ptype = TEXTOID};
	if (marker->field != FIELD_NONE)
		datum = exact_text_read(marker_text(set, marker), marker->type);
	else if (marker->builtin != BUILTIN_NONE)
		datum = builtin_value(marker->builtin, bound_inputs(set));
	return (ParamExternData){.value = datum.value,
							 .isnull = datum.isnull,
							 .pflags = PARAM_FLAG_CONST,
							 .ptype = marker->type};
}

ParamListInfo
markers_param_list(MarkerSet *set)
{
	ParamListInfo list = makeParamList(list_length(set->numbered));
	bool has_fields = set->splitting.columns != NIL;
	int level = has_fields ? exact_text_begin() : 0;

	list->parserSetup = markers_parser_setup;
	list->parserSetupArg = set;
	for (int i = 0; i < list->numParams; i++)
		list->params[i] = parameter_value(set, list_nth(set->numbered, i));
	if (has_fields)
		exact_text_end(level);
	return list;
}

MarkerSet *
markers_make_current(MarkerSet *set)
{
	MarkerSet *previous = current_set;

	current_set = set;
	return previous;
}

static bool
has_value(const MarkerSet *set, const Marker *marker)
{
	return marker->field != FIELD_IN_BATCH && builtin_has_value(marker->builtin, &set->inputs);
}

const char *
markers_current_value(const char *name, bool missing_ok)
{
	const char *folded = downcase_truncate_identifier(name, (int) strlen(name), false);
	const Marker *marker = NULL;

	if (current_set != NULL)
		marker = marker_names_find(current_set->names, folded, false);
	if (marker != NULL && missing_ok && !has_value(current_set, marker))
		return NULL;
	if (marker != NULL && (current_set->bound || marker->builtin == BUILTIN_NONE))
		return marker_text(current_set, marker);
	if (missing_ok)
		return NULL;
	if (current_set != NULL && marker == NULL)
		ereport(ERROR, errmsg_unknown_marker(current_set->names, folded, MARKER_SCOPE_RUN));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("marker \":%s\" has no value outside a run", folded),
					errhint("Code that also runs elsewhere can pass missing_ok => true to "
							"backfill_param, and gets NULL.")));
}

static void
append_json_member(StringInfo json, const MarkerSet *set, const Marker *marker)
{
	const char *text = marker_text(set, marker);

	if (marker->type == TIMESTAMPTZOID && marker->field == FIELD_NONE)
		text = JsonEncodeDateTime(NULL, parameter_value(set, marker).value, TIMESTAMPTZOID, NULL);
	appendStringInfoChar(json, json->len == 0 ? '{' : ',');
	escape_json(json, marker->name);
	appendStringInfoChar(json, ':');
	if (text != NULL && marker->type == BOOLOID)
		appendStringInfoString(json, text[0] == 't' ? "true" : "false");
	else if (text != NULL && marker->type != JSONBOID &&
			 (TypeCategory(marker->type) != TYPCATEGORY_NUMERIC ||
			  !IsValidJsonNumber(text, (int) strlen(text))))
		escape_json(json, text);
	else
		appendStringInfoString(json, text != NULL ? text : "null");
}

Jsonb *
markers_to_jsonb(Jsonb *params, Jsonb *splitting, const RunValues *values)
{
	MarkerSet *set = markers_create(params, splitting);
	StringInfoData json;

	markers_bind(set, values);
	initStringInfo(&json);

	/* Of equal keys jsonb keeps the last, so going backwards lets params redefine a name. */
	for (int i = set->names->count - 1; i >= 0; i--)
	{
		const Marker *marker = &set->names->markers[i];

		CHECK_FOR_INTERRUPTS();
		if (builtin_scope(marker->builtin) <= MARKER_SCOPE_RUN && has_value(set, marker))
			append_json_member(&json, set, marker);
	}
	appendStringInfoChar(&json, '}');
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data)));
}

List *
markers_params_in(Jsonb *params, Jsonb *splitting, const List *texts)
{
	MarkerSet *set = markers_create(params, splitting);
	List *keys = NIL;
	ListCell *cell;

	foreach (cell, texts)
		markers_replace(set, lfirst(cell), MARKER_SCOPE_CHECK);
	foreach (cell, set->numbered)
	{
		const Marker *marker = lfirst(cell);

		if (marker->from_params)
			keys = lappend(keys, pstrdup(marker->name));
	}
	return keys;
}
