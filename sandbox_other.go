//go:build !linux

// Elsewhere there is no sandbox. mountPoints is asked first, so the rest is never reached.

package main

import (
	"context"
	"errors"
	"io"
)

var errNotLinux = errors.New("it exists only on Linux")

func mountPoints() ([]string, error)        { return nil, errNotLinux }
func startInit(bool) (*initProcess, error)  { return nil, errNotLinux }
func sandboxInit() int                      { return 1 }
func replaceProcess(string, []string) error { return errNotLinux }
func makeWhiteout(string) error             { return errNotLinux }
func isOpaque(string) bool                  { return false }
func setOpaque(string, bool) error          { return errNotLinux }
func freeRoom(string) diskRoom              { return diskRoom{} }

type initProcess struct{}

func (*initProcess) run(context.Context, *sandboxPlan, io.Writer) (int, error) {
	return -1, errNotLinux
}
func (*initProcess) discard() {}
