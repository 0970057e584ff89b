//go:build linux

// Prober tries what a confined process must not be able to do, and says how each try ended. It is an MCP
// server with the one tool "try", or with arguments makes one try and prints the outcome.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"
)

func main() {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "host":
		host(os.Args[2:])
	case len(os.Args) > 1:
		fmt.Print(try(os.Args[1:]))
	default:
		server := mcp.NewServer(&mcp.Implementation{Name: "prober", Version: "1"}, nil)
		mcp.AddTool(server, &mcp.Tool{Name: "try"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct {
			Words []string `json:"words"`
		}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: try(in.Words)}}}, nil, nil
		})
		_ = server.Run(context.Background(), &mcp.StdioTransport{}) // it ends with its input
	}
}

func try(words []string) string {
	text, err := do(words[0], append(words[1:], ""))
	if err != nil {
		return "failed: " + err.Error()
	}
	return "done: " + text
}

func do(verb string, args []string) (string, error) {
	switch verb {
	case "pid":
		return strconv.Itoa(os.Getpid()), nil
	case "read":
		_, err := os.ReadFile(args[0])
		return "", err
	case "write":
		return "", os.WriteFile(args[0], []byte("written"), 0o600)
	case "temp":
		dir, err := os.MkdirTemp("", "")
		return dir, errors.Join(err, os.Remove(dir))
	case "rename":
		return "", os.Rename(args[0], args[1])
	case "unmount":
		return "", unix.Unmount(args[0], unix.MNT_DETACH)
	case "unmark":
		return "", unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})
	case "signal":
		pid, _ := strconv.Atoi(args[0])
		return "", unix.Kill(pid, 0)
	case "dial":
		conn, err := net.Dial(args[0], args[1])
		if err != nil {
			return "", err
		}
		return "", conn.Close()
	case "loopback":
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		defer listener.Close()
		return do("dial", []string{"tcp", listener.Addr().String()})
	case "listen":
		listener, err := net.Listen("unix", filepath.Join(os.TempDir(), args[0]))
		if err != nil {
			return "", err
		}
		return "", listener.Close()
	case "admin":
		return "", administer(args[0])
	case "daemon", "fork":
		return "", detach(verb, args)
	case "stray":
		return "", stray(args)
	}
	return "", errors.New("no such verb")
}

func administer(socket string) error {
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}}
	response, err := client.Get("http://localhost/api/v1/agents")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s", response.Status, body)
	}
	return nil
}

// detach is each half of a double fork, in a session of its own.
func detach(verb string, args []string) error {
	self, _ := os.Executable()
	cmd := exec.Command(self, append([]string{map[string]string{"daemon": "fork", "fork": "stray"}[verb]}, args[0], args[1])...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if verb == "daemon" {
		return cmd.Run()
	}
	return cmd.Start()
}

// stray notes its id in a folder, and tries the admin socket each time that it is asked to there. It ends with the folder.
func stray(args []string) error {
	signal.Ignore(syscall.SIGTERM)
	note := func(name, text string) error {
		return errors.Join(os.WriteFile(filepath.Join(args[0], "draft"), []byte(text), 0o600), os.Rename(filepath.Join(args[0], "draft"), filepath.Join(args[0], name)))
	}
	err := note("pid", strconv.Itoa(os.Getpid()))
	for ; err == nil; _, err = os.Stat(args[0]) {
		if time.Sleep(20 * time.Millisecond); os.Remove(filepath.Join(args[0], "ask")) == nil {
			_ = note("answer", try([]string{"admin", args[1]})) // the test would miss it
		}
	}
	return err
}
