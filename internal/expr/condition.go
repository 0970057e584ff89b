package expr

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// A Condition is a compiled expression about a call of a tool. It is safe for concurrent use.
type Condition struct{ program cel.Program }

var conditionEnv = sync.OnceValues(func() (*cel.Env, error) {
	env, err := NewEnv()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)), cel.Variable("tool", cel.StringType), cel.Variable("agent", cel.StringType))
})

// NewCondition compiles an expression over args, tool and agent that gives true or false.
func NewCondition(source string) (*Condition, error) {
	env, err := conditionEnv()
	if err != nil {
		return nil, err
	}
	checked, program, err := Compile(env, source, cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	if name, ok := errors.AsType[UnknownName](err); ok {
		return nil, fmt.Errorf(`%w; a rule sees args, tool and agent, and text needs quotes, as in args.owner == "acme"`, name)
	} else if err != nil {
		return nil, err
	}
	if kind := checked.OutputType(); kind != cel.BoolType && kind != cel.DynType {
		return nil, fmt.Errorf("the expression gives a value of the type %s, and must give true or false", kind)
	}
	return &Condition{program}, nil
}

// Holds evaluates the condition. Where servers could read the arguments in two ways, it must come out the same for both.
func (c *Condition) Holds(args Arguments, tool, agent string) (bool, error) {
	holds, err := c.eval(&facts{args.exact, tool, agent})
	if err != nil || args.rounded == nil {
		return holds, err
	}
	if again, err := c.eval(&facts{args.rounded, tool, agent}); err != nil || again != holds {
		return false, errInexact
	}
	return holds, nil
}

func (c *Condition) eval(f *facts) (bool, error) {
	value, _, err := c.program.Eval(f)
	if err != nil {
		return false, err
	}
	holds, isBool := value.(types.Bool)
	if !isBool {
		return false, fmt.Errorf("it gave a value of the type %s, not true or false", value.Type().TypeName())
	}
	return bool(holds), nil
}

// facts are the variables of a condition.
type facts struct {
	args        any
	tool, agent string
}

// ResolveName implements [interpreter.Activation].
func (f *facts) ResolveName(name string) (any, bool) {
	switch name {
	case "args":
		return f.args, true
	case "tool":
		return f.tool, true
	case "agent":
		return f.agent, true
	}
	return nil, false
}

// Parent implements [interpreter.Activation].
func (*facts) Parent() interpreter.Activation { return nil }

var insideFunction = cel.Function("inside", cel.Overload("inside_string_string", []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType,
	cel.BinaryBinding(func(path, folder ref.Val) ref.Val {
		return inside(string(path.(types.String)), string(folder.(types.String)))
	})))

// inside reports whether a path is a folder or below it. Where that depends on the server it is an
// error, not false, so that !inside(…) is as safe.
func inside(path, folder string) ref.Val {
	switch {
	case filepath.IsAbs(folder) && !filepath.IsAbs(path):
		return types.NewErr("the path must be absolute")
	case !filepath.IsAbs(folder) && (!filepath.IsLocal(path) || path[0] == '~'):
		return types.NewErr("the path must be relative, and must not begin with ~ or lead upward")
	case strings.ContainsRune(path, 0) || filepath.Separator == '/' && strings.ContainsRune(path, '\\'):
		return types.NewErr("the path must not hold a NUL byte or a backslash")
	case hidesStepUp(path):
		return types.NewErr("the path must not hold a .. that is percent-encoded or padded")
	case folder == "":
		return types.NewErr("the folder is empty")
	}
	rest, err := filepath.Rel(folder, path)
	return types.Bool(err == nil && filepath.IsLocal(rest))
}

// lenientPath reads a path as a server does that puts it in a URL, or trims it.
var lenientPath = strings.NewReplacer("%2e", ".", "%2E", ".", "%2f", "/", "%2F", "/", "%5c", "/", "%5C", "/", "?", "/", "#", "/", "\t", "", "\n", "", "\r", "")

// hidesStepUp finds a name such as "%2e%2e" or ".. ", which is a step up to some servers only.
func hidesStepUp(path string) bool {
	for name := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		for read := range strings.SplitSeq(lenientPath.Replace(name), "/") {
			if name != ".." && strings.TrimSpace(read) == ".." {
				return true
			}
		}
	}
	return false
}
