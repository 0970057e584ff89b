//go:build unix

// Package postgres runs a real PostgreSQL server for tests and the benchmark.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Server is PostgreSQL on loopback, with a folder of its own.
type Server struct {
	Address  string
	Password string

	bin, dir string
	flags    []string
	cmd      *exec.Cmd
}

// nobody runs the server where the tests run as root, which PostgreSQL refuses.
const nobody = 65534

// findPrograms returns the folder of the server's programs, which Debian keeps off PATH.
func findPrograms() (string, error) {
	initdb, _ := exec.LookPath("initdb")
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if initdb = cmp.Or(append(debian, initdb)...); initdb == "" {
		return "", errors.New("PostgreSQL is not installed; scripts/test installs what the tests need")
	}
	return filepath.Dir(initdb), nil
}

// Start makes a server, and runs it with more settings such as "fsync=off".
func Start(settings ...string) (_ *Server, err error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{Address: free.Addr().String(), Password: "pg" + rand.Text() + `/@`, bin: bin}
	s.flags = []string{"-h", "127.0.0.1", "-p", strconv.Itoa(free.Addr().(*net.TCPAddr).Port), "-k", "", "-N", "300"}
	for _, setting := range settings {
		s.flags = append(s.flags, "-c", setting)
	}
	if s.dir, err = os.MkdirTemp("/tmp", "postgres"); err != nil {
		return nil, err
	}
	password := filepath.Join(s.dir, "password")
	if err = errors.Join(free.Close(), os.WriteFile(password, []byte(s.Password), 0o644)); err == nil && os.Geteuid() == 0 {
		err = os.Chown(s.dir, nobody, nobody)
	}
	if err != nil {
		return nil, err
	}
	if output, err := s.command("initdb", "-N", "-U", "patchbay", "-E", "UTF8", "--locale", "C", "-A", "scram-sha-256", "--pwfile", password).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return s, s.Resume()
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", filepath.Join(s.dir, "data")}, args...)...)
	if cmd.Dir, cmd.Env = s.dir, []string{}; os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Resume runs the server again after Halt, and waits until it answers.
func (s *Server) Resume() error {
	s.cmd = s.command("postgres", s.flags...)
	err := s.cmd.Start()
	for began := time.Now(); err == nil; time.Sleep(20 * time.Millisecond) {
		if failed := Exec(s.URL("postgres"), `SELECT 1`); failed == nil || time.Since(began) > time.Minute {
			return failed
		}
	}
	return err
}

// Halt ends the server as a crash would, so that it recovers at its next start.
func (s *Server) Halt() {
	if s.cmd.ProcessState == nil {
		_, _ = s.cmd.Process.Signal(syscall.SIGQUIT), s.cmd.Wait()
	}
}

// Pid returns the id of the server's first process.
func (s *Server) Pid() int { return s.cmd.Process.Pid }

// Close ends the server, and removes its folder.
func (s *Server) Close() {
	s.Halt()
	_ = os.RemoveAll(s.dir)
}

// URL returns that of a database.
func (s *Server) URL(database string) string {
	return (&url.URL{Scheme: "postgres", User: url.UserPassword("patchbay", s.Password), Host: s.Address, Path: "/" + database, RawQuery: "sslmode=disable"}).String()
}

// NewDatabase makes an empty database, and returns its URL.
func (s *Server) NewDatabase() (string, error) {
	name := "db" + strings.ToLower(rand.Text())
	return s.URL(name), Exec(s.URL("postgres"), `CREATE DATABASE `+name)
}

// Dump returns a database as statements that Exec takes.
func Dump(url string) (string, error) {
	bin, err := findPrograms()
	if err != nil {
		return "", err
	}
	dump, err := exec.Command(filepath.Join(bin, "pg_dump"), "--inserts", "--no-owner", url).Output()
	return regexp.MustCompile(`(?m)^(--|\\|$).*\n`).ReplaceAllString(string(dump), ""), err
}

// Exec runs statements on a database.
func Exec(url string, statements ...string) error {
	conn, err := pgx.Connect(context.Background(), url)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	for _, statement := range statements {
		if _, err := conn.Exec(context.Background(), statement); err != nil {
			return err
		}
	}
	return nil
}

var (
	common      *Server
	startCommon = sync.OnceValue(func() (err error) {
		common, err = Start("fsync=off", "shared_buffers=32MB")
		return err
	})
)

// Database returns the URL of a new database, on a server that the tests of a package share. Their TestMain must call Stop.
func Database(t testing.TB) string {
	t.Helper()
	if err := startCommon(); err != nil {
		t.Fatal(err)
	}
	url, err := common.NewDatabase()
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// Stop ends the server that Database has started, if it has.
func Stop() {
	if common != nil {
		common.Close()
	}
}

// EachEngine runs a test on a new SQLite file and, except under -short, on a new PostgreSQL database.
func EachEngine(t *testing.T, test func(t *testing.T, location string)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, filepath.Join(t.TempDir(), "a #1 100%.db"))
	})
	if !testing.Short() {
		t.Run("postgres", func(t *testing.T) {
			t.Parallel()
			test(t, Database(t))
		})
	}
}
