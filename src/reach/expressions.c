/*
 * expressions.c
 *		What is known of an expression without evaluating it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "markers/builtins.h"
#include "reach/limits.h"

#define FALLING_MARKERS                                                                            \
	(1 << BUILTIN_MONTH | 1 << BUILTIN_DAY | 1 << BUILTIN_HOUR | 1 << BUILTIN_MINUTE |             \
	 1 << BUILTIN_ISO_WEEKDAY | 1 << BUILTIN_IS_WEEKDAY)

/* A call of a function or an operator, by its name. The name is "" for any other node. */
typedef struct Call
{
	const char *name;
	List *args;
} Call;

/* Without the casts that change no value. One to varchar(n) cuts if its last argument is true. */
Node *
expression_bare(Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;

	if (IsA(node, RelabelType))
		return expression_bare((Node *) ((RelabelType *) node)->arg);
	if (IsA(node, CoerceToDomain))
		return expression_bare((Node *) ((CoerceToDomain *) node)->arg);
	if (IsA(node, FuncExpr) && call->funcformat == COERCE_IMPLICIT_CAST &&
		line_of(call->funcresulttype) == LINE_TEXT &&
		line_of(exprType(linitial(call->args))) == LINE_TEXT &&
		!equal(llast(call->args), makeBoolConst(true, false)))
		return expression_bare(linitial(call->args));
	return node;
}

/* Also without casts between integers, which keep the value or fail. */
Node *
without_casts(Node *node)
{
	const FuncExpr *cast = (const FuncExpr *) (node = expression_bare(node));

	if (IsA(node, FuncExpr) && cast->funcformat != COERCE_EXPLICIT_CALL &&
		line_of(cast->funcresulttype) == LINE_INTEGER && list_length(cast->args) == 1 &&
		line_of(exprType(linitial(cast->args))) == LINE_INTEGER)
		return without_casts(linitial(cast->args));
	return node;
}

/* The server's stable functions of times go by settings. Others may read tables or the clock. */
static bool
may_change(Oid function, void *unused)
{
	char volatility = func_volatile(function);

	return volatility != PROVOLATILE_IMMUTABLE &&
		   (volatility == PROVOLATILE_VOLATILE || function >= FirstNormalObjectId ||
			get_func_nargs(function) == 0 || function == F_AGE_TIMESTAMP ||
			function == F_AGE_TIMESTAMPTZ || function == F_CURRENT_SETTING_TEXT ||
			function == F_CURRENT_SETTING_TEXT_BOOL);
}

/* "within" is the CASE whose operand a CaseTestExpr would stand for, if any. */
static bool
is_unknown(Node *node, void *within)
{
	switch (node != NULL ? nodeTag(node) : T_Const)
	{
		case T_Const:
			return false;
		case T_Param:
			return ((Param *) node)->paramid > ARGUMENT_PARAM ||
				   (((Param *) node)->paramid < ARGUMENT_PARAM &&
					!builtin_is_time(BUILTIN_OF(((Param *) node)->paramid)));
		case T_CaseTestExpr:
			return within == NULL;
		case T_CaseExpr:
			within = ((CaseExpr *) node)->arg != NULL ? node : within;
			break;
		case T_CoerceViaIO:
			if (DateStyle != USE_ISO_DATES &&
				line_of(exprType((Node *) ((CoerceViaIO *) node)->arg)) >= LINE_DATE)
				return true;
			break;
		case T_FuncExpr:
			/* A call that could not be simplified may lack its default arguments. */
			if (list_length(((FuncExpr *) node)->args) <
				get_func_nargs(((FuncExpr *) node)->funcid))
				return true;
			break;
		case T_ArrayExpr:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_CoalesceExpr:
		case T_DistinctExpr:
		case T_List:
		case T_MinMaxExpr:
		case T_NullIfExpr:
		case T_NullTest:
		case T_OpExpr:
		case T_RelabelType:
		case T_ScalarArrayOpExpr:
			break;
		default:
			return true;
	}
	return check_functions_in_node(node, may_change, NULL) ||
		   expression_tree_walker(node, is_unknown, within);
}

/* Does it depend only on a run's interval, and so have the same value now as in the run? */
bool
expression_is_evaluable(Node *node)
{
	return !is_unknown(node, NULL);
}

static bool
add_markers(Node *node, void *markers)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramid < ARGUMENT_PARAM &&
		builtin_is_time(BUILTIN_OF(((Param *) node)->paramid)))
		*(uint32 *) markers |= 1 << BUILTIN_OF(((Param *) node)->paramid);
	return expression_tree_walker(node, add_markers, markers);
}

/* A bit for each time marker that it uses. */
uint32
expression_markers(Node *node)
{
	uint32 markers = 0;

	add_markers(node, &markers);
	return markers;
}

/* The varno of each Var in it. */
Bitmapset *
numbers_in(Node *node)
{
	Bitmapset *numbers = NULL;
	ListCell *cell;

	foreach (cell, pull_var_clause(node, 0))
		numbers = bms_add_member(numbers, lfirst_node(Var, cell)->varno);
	return numbers;
}

static bool
varies(Node *node, void *unused)
{
	return node != NULL && (IsA(node, Param) || expression_tree_walker(node, varies, NULL));
}

static Call
call_of(Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;
	const char *name = IsA(node, FuncExpr) ? get_func_name(call->funcid) : NULL;

	if (IsA(node, OpExpr) && ((OpExpr *) node)->opno < FirstNormalObjectId)
		return (Call){get_opname(((OpExpr *) node)->opno), ((OpExpr *) node)->args};

	/* A function may have been dropped since a reach was stored. */
	if (name != NULL && (call->funcid < FirstNormalObjectId || strcmp(name, "time_bucket") == 0))
		return (Call){name, call->args};
	return (Call){"", NIL};
}

/* "words" has a space before and after each. */
static bool
is_one_of(const char *word, const char *words)
{
	return strstr(words, psprintf(" %s ", word)) != NULL;
}

/* The letters and digits of a constant text, such as a format, in lower case; or else "?". */
static const char *
word_of(Node *node)
{
	const Const *value = (const Const *) node;
	char *word;
	int length = 0;

	if (!IsA(node, Const) || value->consttype != TEXTOID || value->constisnull)
		return "?";
	word = TextDatumGetCString(value->constvalue);
	for (const char *at = word; *at != '\0'; at++)
	{
		if (isalnum((unsigned char) *at))
			word[length++] = (char) pg_ascii_tolower(*at);
	}
	word[length] = '\0';
	return word;
}

static bool
is_positive(Node *node)
{
	const Const *value = (const Const *) node;

	return IsA(node, Const) && !value->constisnull && line_of(value->consttype) >= LINE_FRACTION &&
		   position_of(value->constvalue, value->consttype) > 0;
}

static bool
has_whole_days(Node *time)
{
	Call call = call_of(time);

	if (is_one_of(call.name, " timestamp timestamptz ") && list_length(call.args) == 1)
		return has_whole_days(linitial(call.args));
	return exprType(time) == DATEOID ||
		   (is_one_of(call.name, " date_trunc ") && list_length(call.args) == 2 &&
			is_one_of(word_of(linitial(call.args)), " day week month quarter year "));
}

/* January 30 at 23:00 and January 31 at 01:00 change places when a month is added. */
static bool
adds_months_to_hours(Call call)
{
	const Const *interval =
		call.args != NIL && is_one_of(call.name, " + - ") ? llast(call.args) : NULL;

	return interval != NULL && IsA(interval, Const) && interval->consttype == INTERVALOID &&
		   !interval->constisnull && DatumGetIntervalP(interval->constvalue)->month != 0 &&
		   !has_whole_days(linitial(call.args));
}

/* Given arguments that never fall, does the result never fall? */
static bool
call_keeps_order(Call call)
{
	if (call.args == NIL)
		return false;
	if (is_one_of(call.name, " * "))
		return is_positive(linitial(call.args)) || is_positive(llast(call.args));
	if (is_one_of(call.name, " / left "))
		return is_positive(llast(call.args));
	if (is_one_of(call.name, " - || "))
		return !varies(llast(call.args), NULL);
	if (is_one_of(call.name, " extract date_part "))
		return is_one_of(word_of(linitial(call.args)), " epoch year isoyear ");
	if (is_one_of(call.name, " to_char "))
		return line_of(exprType(linitial(call.args))) >= LINE_DATE &&
			   is_one_of(word_of(llast(call.args)),
						 " yyyy yyyyq yyyymm yyyyddd iyyyiw yyyymmdd "
						 "yyyymmddhh24 yyyymmddhh24mi yyyymmddhh24miss "
						 "yyyymmddthh24 yyyymmddthh24mi yyyymmddthh24miss ");
	return is_one_of(call.name, " + date timestamp timestamptz date_trunc date_bin time_bucket "
								"timezone to_date to_timestamp int2 int4 int8 numeric float8 floor "
								"ceil ceiling round trunc ");
}

/* "cut" is the call around it, if that keeps only its day. */
static bool
may_fall(Node *node, void *cut)
{
	if (node == NULL || !varies(node, NULL))
		return false;
	if (IsA(node, Param))
		return (expression_markers(node) & FALLING_MARKERS) != 0;

	/* As text, 10 comes before 9. */
	if (IsA(node, CoerceViaIO) &&
		line_of(exprType((Node *) ((CoerceViaIO *) node)->arg)) != LINE_TEXT &&
		line_of(exprType((Node *) ((CoerceViaIO *) node)->arg)) < LINE_DATE)
		return true;
	if (!IsA(node, List) && !IsA(node, CoerceViaIO) && !IsA(node, RelabelType) &&
		!IsA(node, MinMaxExpr) && !call_keeps_order(call_of(node)))
		return true;
	if (cut == NULL && adds_months_to_hours(call_of(node)))
		return true;
	if (!IsA(node, List))
		cut = IsA(node, FuncExpr) && has_whole_days(node) ? node : NULL;
	return expression_tree_walker(node, may_fall, cut);
}

/* Is it known never to fall as its Params rise? Changes of the clock are left to evaluate.c. */
bool
expression_is_monotonic(Node *node)
{
	return !may_fall(node, NULL);
}

static bool
tells_minutes(Node *node, void *unused)
{
	Call call;

	if (node == NULL || IsA(node, Param))
		return node != NULL && ((Param *) node)->paramid == ARGUMENT_PARAM;
	call = call_of(node);
	if (line_of(IsA(node, FuncExpr) ? exprType(node) : InvalidOid) == LINE_DATE &&
		expression_is_monotonic(node))
		return false;
	if (call.args != NIL && is_one_of(call.name, " extract date_part date_trunc ") &&
		is_one_of(word_of(linitial(call.args)),
				  " hour day dow isodow doy week month quarter year isoyear ") &&
		expression_is_monotonic(lsecond(call.args)))
		return false;
	return expression_tree_walker(node, tells_minutes, NULL);
}

/* As extract(day FROM ts) does: once it changes with its argument, it stays for an hour or more. */
bool
expression_keeps_for_an_hour(Node *node)
{
	return !tells_minutes(node, NULL);
}
