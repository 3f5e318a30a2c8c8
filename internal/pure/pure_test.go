package pure

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/heddle-scheduler/heddle/"

func load(t *testing.T, path string) *build.Package {
	t.Helper()
	p, err := build.ImportDir(filepath.Join("..", "..", path), 0)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDecisionsArePure(t *testing.T) {
	pure := []string{"internal/resource", "internal/suggest", "internal/sched", "internal/job", "internal/coord", "internal/trace", "internal/proxy/splitter"}
	allowed := []string{
		"bytes", "cmp", "crypto/sha256", "encoding/binary", "encoding/hex", "errors", "fmt", "hash/crc32", "iter", "maps", "math", "math/bits", "slices", "sort", "strconv", "strings", "time", "unique",
		"github.com/hbollon/go-edlib", "github.com/tidwall/btree",
	}
	for _, path := range pure {
		for _, imported := range load(t, path).Imports {
			if !slices.Contains(allowed, imported) && !slices.Contains(pure, strings.TrimPrefix(imported, module)) {
				t.Errorf("%s imports %s", path, imported)
			}
		}
		checkSource(t, load(t, path))
	}
}

func TestTheManagersCoreHasNoIO(t *testing.T) {
	core := load(t, "internal/manager/core")
	for _, imported := range core.Imports {
		for _, banned := range []string{"os", "io", "net", "log", "sync", "context", "syscall", "crypto/rand", "math/rand", "go.etcd.io", module + "internal/store"} {
			if imported == banned || strings.HasPrefix(imported, banned+"/") {
				t.Errorf("core imports %s", imported)
			}
		}
	}
	checkSource(t, core)
}

// checkSource refuses goroutines, channels, the clock and printing.
func checkSource(t *testing.T, p *build.Package) {
	files := token.NewFileSet()
	banned := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.Tick", "time.New", "fmt.Print", "fmt.Scan"}
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%v: concurrency", files.Position(node.Pos()))
			case *ast.SelectorExpr:
				if pkg, ok := node.X.(*ast.Ident); ok && slices.ContainsFunc(banned, func(b string) bool { return strings.HasPrefix(pkg.Name+"."+node.Sel.Name, b) }) {
					t.Errorf("%v: %s.%s", files.Position(node.Pos()), pkg.Name, node.Sel.Name)
				}
			}
			return true
		})
	}
}

func TestClientCommandsReachAClusterOnlyThroughTheClient(t *testing.T) {
	for _, path := range []string{"internal/cli", "internal/cli/output", "internal/ui", "internal/doctor"} {
		for _, imported := range load(t, path).Imports {
			for _, banned := range []string{"net/http", "heddlev1connect", "internal/manager", "internal/agent", "internal/proto", "internal/store"} {
				if strings.Contains(imported, banned) && (path != "internal/ui" || banned != "net/http") {
					t.Errorf("%s imports %s", path, imported)
				}
			}
		}
	}
	for _, imported := range load(t, "client").Imports {
		if strings.HasPrefix(imported, module+"internal") {
			t.Errorf("client imports %s", imported)
		}
	}
}
