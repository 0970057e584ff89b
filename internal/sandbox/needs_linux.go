package sandbox

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// What every program may need of the system. Landlock keeps other processes' secrets in /proc closed.
var (
	systemReads = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/etc/resolv.conf", "/opt", "/nix/store", "/gnu/store",
		"/home/linuxbrew/.linuxbrew", "/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm", "/dev/random", "/dev/urandom",
	}
	systemWrites = []string{"/dev/null", "/dev/zero", "/dev/full"}
	// besideBin is what an installation keeps next to its bin folder. It leaves out share, which in ~/.local has keyrings.
	besideBin   = []string{"lib", "lib64", "libexec", "ssl", "pyvenv.cfg"}
	caVariables = []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
	scriptTypes = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar"}
)

// What any program, and what some, make in the home folder at their first start.
var (
	commonEntries = []string{".cache", ".config", ".local/state", ".npm", ".local/share/uv"}
	firstEntries  = map[string][]string{
		"claude": {".claude", ".claude.json"}, "claude-agent-acp": {".claude", ".claude.json"}, "codex": {".codex"}, "codex-acp": {".codex"},
		"gemini": {".gemini"}, "opencode": {".local/share/opencode"},
	}
)

// prepare makes a folder, or an empty file of settings, where there is none.
func prepare(path string) error {
	if filepath.Ext(path) != ".json" {
		return os.MkdirAll(path, 0o700)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString("{}\n")
	return errors.Join(err, file.Close())
}

// planLandlock keeps a command from the data folder with Landlock alone. It can then add nothing to the
// folders above that one, so what it would add is made beforehand.
func (c *Confiner) planLandlock(o *orders, p Policy) error {
	o.Write = []string{"/"}
	if home := variable(o.Env, "HOME"); home != "" && holds(resolved(home), o.Hidden...) {
		for _, name := range slices.Concat(commonEntries, firstEntries[filepath.Base(o.Args[0])]) {
			_ = prepare(filepath.Join(home, name)) // it is there, or the command will say that it misses it
		}
		p.note("User namespaces are denied here, so the command cannot add or remove entries directly in " + home +
			". `patchbay doctor` says what mends that, and --unconfined lifts it.")
	}
	if !holds(resolved(cmp.Or(variable(o.Env, "TMPDIR"), "/tmp")), o.Hidden...) {
		return nil
	}
	_, err := c.ownFolder(o, p.Name)
	return err
}

// planSandbox lists what a sandboxed command may use. Its home is a folder of its own, since it could
// plant code for others in a cache that they shared.
func (c *Confiner) planSandbox(o *orders, p Policy) error {
	for _, path := range slices.Concat(p.Read, p.Write) {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%s, which --read or --write names, does not exist", path)
		} else if within(resolved(path), o.Hidden...) {
			return fmt.Errorf("%s, which --read or --write names, is in the data folder", path)
		} else if p.Project != "" && within(path, p.Project) && !within(resolved(path), resolved(p.Project)) {
			return fmt.Errorf("%s, which --read or --write names, is a link out of the project folder", path)
		}
	}
	user, _ := os.UserHomeDir()
	// A wide folder on PATH, or as a program's own, must not open the home folder.
	needs := slices.DeleteFunc(runtimeNeeds(o), func(path string) bool {
		return !filepath.IsAbs(path) || holds(resolved(path), resolved(user), c.dir)
	})
	home, err := c.ownFolder(o, p.Name)
	if err != nil {
		return err
	}
	o.setVariable("HOME", home)
	if registry := npmRegistry(user); registry != "" && variable(o.Env, "npm_config_registry") == "" {
		o.setVariable("npm_config_registry", registry)
	}
	writes := append([]string{home}, p.Write...)
	var changeable []string
	for _, path := range writes {
		changeable = append(changeable, resolved(path))
	}
	// What lies in a folder that it may change is open to it already, and may be a link that it has planted.
	planted := func(path string) bool { return leadsThrough(path, changeable, maxLinks) }
	o.Sandbox, o.Read = true, slices.DeleteFunc(slices.Concat(systemReads, needs, p.Read), planted)
	o.Write = slices.DeleteFunc(slices.Concat(systemWrites, writes), planted)
	// The machine's has other programs' memory in it, so it gets its own, unless that would cover what it needs.
	o.OwnMemory = o.Namespaces && !within(resolved(o.Dir), sharedMemory) && !slices.ContainsFunc(slices.Concat(o.Read, o.Write), func(path string) bool {
		return within(resolved(path), sharedMemory) || within(sharedMemory, resolved(path))
	})
	return nil
}

// maxLinks is how many the kernel follows.
const maxLinks = 40

// leadsThrough reports whether following a path looks up a name in one of the folders, or below one.
func leadsThrough(path string, dirs []string, links int) bool {
	at := "/"
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if within(at, dirs...) {
			return true
		}
		next := filepath.Join(at, name)
		if target, err := os.Readlink(next); err == nil {
			if !filepath.IsAbs(target) {
				target = at + "/" + target
			}
			if next = resolved(next); links == 0 || leadsThrough(target, dirs, links-1) {
				return true
			}
		}
		at = next
	}
	return false
}

// runtimeNeeds returns the command's program and script, the installations that they and its PATH belong to,
// the packages that Node.js would find from there, and its certificate authorities.
func runtimeNeeds(o *orders) (paths []string) {
	dir, _ := filepath.Abs(o.Dir) // or nothing is found from there
	bins, programs := filepath.SplitList(variable(o.Env, "PATH")), []string{o.Path}
	if at := slices.IndexFunc(o.Args[1:], func(arg string) bool { return slices.Contains(scriptTypes, filepath.Ext(arg)) }); at >= 0 {
		if script := o.Args[1+at]; filepath.IsAbs(script) {
			programs = append(programs, script)
		} else {
			programs = append(programs, filepath.Join(dir, script))
		}
	}
	starts := []string{dir}
	for _, program := range append(programs, interpreter(o.Path, bins)) {
		if info, err := os.Stat(program); err != nil || info.IsDir() {
			continue
		}
		paths, starts = append(paths, program), append(starts, filepath.Dir(resolved(program)))
		for _, folder := range []string{filepath.Dir(program), filepath.Dir(resolved(program))} {
			if filepath.Base(folder) == "bin" {
				bins = append(bins, folder)
			}
		}
	}
	for _, bin := range bins {
		paths = append(paths, bin)
		switch filepath.Base(bin) {
		case "bin":
			for _, name := range besideBin {
				paths = append(paths, filepath.Join(filepath.Dir(resolved(bin)), name))
			}
		case "shims": // of a version manager, which keeps the versions beside them
			paths = append(paths, filepath.Dir(filepath.Clean(bin)))
		}
	}
	for _, folder := range starts {
		for ; filepath.Dir(folder) != folder; folder = filepath.Dir(folder) {
			for _, name := range []string{"node_modules", "package.json"} {
				// A checkout may have a link of that name to anything.
				if path := filepath.Join(folder, name); filepath.Base(resolved(path)) == name {
					paths = append(paths, path)
				}
			}
		}
	}
	for _, name := range caVariables {
		paths = append(paths, variable(o.Env, name))
	}
	return paths
}

// interpreter returns the program that a script's first line names, or "".
func interpreter(script string, bins []string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(io.LimitReader(file, 256)).ReadString('\n')
	rest, isScript := strings.CutPrefix(line, "#!")
	words := slices.DeleteFunc(strings.Fields(rest), func(word string) bool { return filepath.Base(word) == "env" || word[0] == '-' })
	if !isScript || len(words) == 0 {
		return ""
	}
	for _, bin := range bins {
		if found, err := exec.LookPath(filepath.Join(bin, words[0])); err == nil {
			return found
		}
	}
	return words[0]
}

// npmRegistry returns the registry of the person's .npmrc, which also has tokens and so stays closed.
func npmRegistry(user string) string {
	text, _ := os.ReadFile(filepath.Join(user, ".npmrc"))
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == "registry" && !strings.ContainsAny(value, "@$") {
			return strings.Trim(value, " \t\r\n\"'")
		}
	}
	return ""
}

// ownFolders returns where this data folder's commands have theirs. That cannot be inside it.
func (c *Confiner) ownFolders() (string, error) {
	cache, err := os.UserCacheDir()
	sum := sha256.Sum256([]byte(c.dir))
	return filepath.Join(cache, "patchbay-sandbox", fmt.Sprintf("%x", sum[:6])), err
}

// ownFolder makes a command's own folder, and has it keep its temporary files there.
func (c *Confiner) ownFolder(o *orders, name string) (string, error) {
	all, err := c.ownFolders()
	own := filepath.Join(all, name)
	if err == nil {
		err = os.MkdirAll(filepath.Join(own, "tmp"), 0o700)
	}
	if err == nil && within(resolved(own), o.Hidden...) {
		err = fmt.Errorf("%s is in the data folder", own)
	}
	if err != nil {
		return "", fmt.Errorf("it needs a folder of its own, for which XDG_CACHE_HOME can name a place: %w", err)
	}
	// Programs put sockets there, whose paths may have 107 bytes, of which Chromium's take 45. So it goes by a short link.
	temp, sum := filepath.Join(own, "tmp"), sha256.Sum256([]byte(own))
	short := filepath.Join(filepath.Dir(all), fmt.Sprintf("%x", sum[:4]))
	_ = os.Symlink(temp, short) // it may be there
	if target, _ := os.Readlink(short); target == temp {
		temp = short
	}
	o.setVariable("TMPDIR", temp)
	return own, nil
}

// Tidy removes the own folders of commands that are gone.
func (c *Confiner) Tidy(gone func(name string) bool) {
	if all, err := c.ownFolders(); err == nil {
		entries, _ := os.ReadDir(all)
		for _, entry := range entries {
			if gone(entry.Name()) {
				_ = os.RemoveAll(filepath.Join(all, entry.Name())) // or the next time
			}
		}
		links, _ := os.ReadDir(filepath.Dir(all))
		for _, link := range links {
			path := filepath.Join(filepath.Dir(all), link.Name())
			if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
				_ = os.Remove(path)
			}
		}
	}
}

func variable(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (o *orders) setVariable(name, value string) {
	o.Env = append(slices.DeleteFunc(o.Env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") }), name+"="+value)
}
