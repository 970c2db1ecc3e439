// The log, which goes to standard error.

package main

import (
	"errors"
	"io"
	"sync"
	"time"
)

// lossyWriter drops what it cannot pass on, so that a client that does not read
// our standard error stops no work.
type lossyWriter struct {
	w io.Writer

	mu      sync.Mutex // guards both
	backlog []byte
	idle    chan struct{} // closed when the backlog is written; nil while nothing writes
}

func (l *lossyWriter) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) > 64<<10 {
		return 0, errors.New("the log is not being read")
	}
	l.backlog = append(l.backlog, line...)
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.drain()
	}
	return len(line), nil
}

func (l *lossyWriter) drain() {
	for text := l.take(); text != nil; text = l.take() {
		l.w.Write(text)
	}
}

func (l *lossyWriter) take() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := l.backlog
	l.backlog = nil
	if text == nil {
		close(l.idle)
		l.idle = nil
	}
	return text
}

func (l *lossyWriter) flush() {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(cancelPatience):
		}
	}
}
